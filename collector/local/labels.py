"""Keeps `labels`: the sessions and the work that a graph's spans name. Its tags know only its first spans."""

_SESSION_KEYS = "'session.id', 'langfuse.session.id', 'gen_ai.conversation.id'"

# Reads the values after a rowid. An attribute is in the span entry, or else at the top of the input.
# Few values have a label, so those with no such key are not parsed.
FILL = f"""INSERT OR IGNORE INTO labels
    SELECT graph, iif(key = 'work_id', key, 'session_id'), atom FROM (
        SELECT graph, CAST(bytes AS TEXT) AS text FROM contents WHERE rowid > {{after}}
        AND iif(instr(text, 'ion.id"') OR instr(text, 'work_id"'), json_valid(text), 0)
    ) CROSS JOIN (VALUES ('$'), ('$[0]'), ('$[0].attributes'), ('$[0].resource'))
    CROSS JOIN json_each(text, column1)
    WHERE atom NOT NULL AND iif(column1 = '$[0]', key = 'work_id', key IN ({_SESSION_KEYS}))"""

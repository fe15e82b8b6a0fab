// Text as the value that it holds.

/** A number that a double would change, as it was written. */
export class Digits {
  constructor(source) {
    this.source = source;
  }

  toString() {
    return this.source;
  }

  toJSON() {
    return JSON.rawJSON(this.source);
  }
}

/** Gives undefined if the text cannot be shown faithfully as JSON. */
export function parseExactly(text) {
  const keepDigits = (_, value, context) => {
    if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
    if (!context) throw new RangeError("this browser does not give a number's digits");
    return new Digits(context.source);
  };
  try {
    return JSON.parse(text, keepDigits);
  } catch {
    return undefined;
  }
}

export const isObject = (value) =>
  value instanceof Object && !Array.isArray(value) && !(value instanceof Digits);

// The closing quote is optional, or a string that was cut would be scanned again from each quote in it.
const PYTHON_TOKEN = /'[^'\\]*(?:\\.[^'\\]*)*'?|"[^"\\]*(?:\\.[^"\\]*)*"?|None|True|False/gs;
const PYTHON_WORDS = { None: "null", True: "true", False: "false" };

/** A list or an object, in JSON or as Python prints it. Gives undefined for any other text. */
export function parseStructure(text) {
  if (!/^\s*[[{]/.test(text)) return undefined;
  return parseExactly(text) ?? parseExactly(text.replace(PYTHON_TOKEN, asJson));
}

function asJson(token) {
  const respelled = (mark) => ({ '"': '\\"', "\\'": "'", "\\x": "\\u00" })[mark] ?? mark;
  return /^['"]/.test(token) ? `"${token.slice(1, -1).replace(/\\.|"/gs, respelled)}"` : PYTHON_WORDS[token];
}

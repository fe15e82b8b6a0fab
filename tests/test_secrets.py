"""What `redact_defaults` takes and what it leaves. Every secret here is made up."""

import json

import pytest

from otel_bridge.redaction.redactor import Redactor
from otel_bridge.settings import GraphSettings
from support.assembly import converted, graph_of
from support.otlp import span

SECRET = "made0up1FAKE2value3"
REDACTOR = Redactor(GraphSettings())

KEYS = """
    password db.password PGPASSWORD userPassword password_confirmation passphrase client_secret
    SECRET_KEY_BASE apiKey X-API-Key
    openai_api_key api.key APIKey aws_secret_access_key private_key privateKeyPem credentials
    accessToken refresh-token auth.token GITHUB_TOKEN token http.request.header.x_amz_security_token DB_PASS
    rpc.grpc.request.metadata.authorization Ocp-Apim-Subscription-Key http.request.header.helicone_auth
    api_key.0
""".split()  # noqa: SIM905
# `§` stands for the secret.
TEXTS = r"""
Login(user='ann', password='§')
{'api_key': '§', 'cut
body "{\"access_token\": \"§\"}"
headers=[(b'x-api-key', b'§')]
auth=('ann', '§')
Config{user=ann, password=§, port=1}
{User:ann Password:§ Port:1}
  password: §
os.environ["API_KEY"] = "§"
<wsse:Password Type="text">§</wsse:Password>
jdbc:postgresql://db/app?user=ann&password=§&ssl=true
jdbc:oracle:thin:ann/§@db:1521/app
Driver={SQL};UID=ann;PWD={§;x};
Server=db;Password=two §;Pooling=true
AccountName=a;AccountKey=§==;EndpointSuffix=x
host=db user=ann password=§ sslmode=require
amqp://ann:§@broker/
redis://:§@cache:6379
https://§@git.example.com/a.git
ann:§@tcp(db:3306)/app
https://example.com/v1?key=§
grant_type=password&user[password]=§&scope=a
API_KEY=§ ./run
java -Djavax.net.ssl.keyStorePassword=§ -jar a.jar
deploy --token § --region north
deploy --password "two §"
curl -s -u ann:§ https://example.com
curl -H "X-Api-Key: §" https://example.com
curl -H 'Authorization: Basic §' https://example.com
curl -H 'Cookie: a=b; id=§' https://example.com
aws configure set aws_secret_access_key §
mysql -u ann -p§ app
docker login -u ann -p §
redis-cli -h cache -a § ping
AUTH ann §
hello 3 auth ann §
CONFIG SET requirepass §
ALTER ROLE ann WITH ENCRYPTED PASSWORD 'it''s §'
CREATE LOGIN ann WITH PASSWORD = N'§'
CREATE USER 'ann'@'%' IDENTIFIED WITH caching_sha2_password BY '§'
CREATE USER ann IDENTIFIED BY §
SET PASSWORD FOR ann = '§'
INSERT INTO users (name, made, password) VALUES ('a,b', now(), 'x'), ('c', f(1, 2), '§')
bash -c "deploy --password §"
{'cookies': {'sessionid': '§'}, 'cut
{"env": "A=b\napi_key=§
rejected Bearer §.
Incorrect API key provided: §.
my password is §
""".strip().splitlines()
COMMANDS = ["run --db-password § -v", "mysql -p§", "curl -u ann:§", "aws configure set aws_session_token §"]
KEPT_TEXTS = r"""
git clone ssh://git@host/repo.git
run --max-tokens 2048 --no-password db --password-stdin
PWD=/srv/app TOKENIZERS_PARALLELISM=false API_KEY=$API_KEY
SELECT id, password FROM users WHERE password = $1 AND token = ? AND api_key = :key
UPDATE users SET password=%s, secret=%(secret)s
Please reset your password: open the link. The password is required.
login(password=password, code=input("Password: "), note="kept")
INSERT INTO users (name, password) VALUES ('ann', $1)
GOOGLE_APPLICATION_CREDENTIALS=/etc/app/account.json
invalid token: expired
auth failed
Basic authentication and bearer tokens are explained in task-management-for-2024-teams
https://example.com/list?page_token=abc123def456&key=colour
arn:aws:secretsmanager:eu-north-1:1:secret:prod-db-a1b2c3
{'password': {'type': 'string', 'description': 'What to sign in with'}, 'cut
api_key=os.getenv("API_KEY")
KeyError: 'password' is missing, 'user' is not
mkdir -p out && docker run -p 80:80 mysql
commit 3f786850e387550fdab836ed7e6dc881de23001b
""".strip().splitlines()
KEPT = {
    "max_tokens": 8191,
    "gen_ai.usage.input_tokens": 12000,
    "token": "Hello",
    "token_type": "Bearer",
    "nextPageToken": "abc123def456",
    "ClientToken": "123e4567-e89b-12d3-a456-426614174000",
    "eos_token": "<|endoftext|>",
    "user_api_key_alias": "team-7-batch",
    "secret_name": "prod-db-2024",
    "cache.key": "abc123def456",
    "password": {"type": "string", "description": "What to sign in with", "minLength": 8},
    "required": ["password", "email"],
    "has_password": "maybe",
    "api_key": "",
    "secret": False,
}


def sent(attributes):
    return converted([span(1, attributes=attributes)]).decode()


@pytest.mark.parametrize("key", KEYS)
def test_a_key_in_any_spelling(key):
    printed = f"{key}={SECRET} and {{'{key}': '{SECRET}'"
    for attributes in ({key: [SECRET]}, {"input.value": json.dumps({key: SECRET})}, {"note": printed}):
        assert SECRET not in sent(attributes)


@pytest.mark.parametrize("text", TEXTS)
def test_a_secret_in_text(text):
    filled = text.replace("§", SECRET)
    assert SECRET not in sent({"note": filled}) + sent({"note": json.dumps({"command": filled})})
    assert REDACTOR.text(filled).startswith(text.partition("§")[0][:4])


@pytest.mark.parametrize("key", ["cookies", "credentials", "auth"])
def test_an_object_under_a_key(key):
    assert SECRET not in sent({"a": {key: {"sessionid" if key == "cookies" else "other": SECRET}}})


@pytest.mark.parametrize("spelling", [list, json.dumps, lambda words: json.dumps({"run": json.dumps(words)})])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_secret_among_arguments(command, spelling):
    lines = sent({"process.command_args": spelling(command.replace("§", SECRET).split())})
    assert (SECRET in lines, command.split()[0] in lines) == (False, True)


@pytest.mark.parametrize("statement", ["auth letmein", "AUTH ann letmein", "ACL SETUSER ann on >letmein"])
def test_a_plain_word_as_a_redis_password(statement):
    assert "letmein" not in sent({"db.statement": statement})


@pytest.mark.parametrize(
    ("prefix", "length"),
    [("sk-ant-", 40), ("sk_live_", 24), ("AKIA", 16), ("ghp_", 36), ("AIza", 35), ("xoxb-", 30), ("hf_", 34)],
)
def test_a_provider_key(prefix, length):
    assert "FAKE" not in sent({"note": f"tried {prefix}{('FAKE0' * 9)[:length]} twice"})


def test_a_jwt_and_a_private_key():
    jwt = ".".join(["eyJ" + "FAKE" * 4] * 3)
    pem = "-----BEGIN {0}-----\nFAKE\nFAKE\n-----END {0}-----".format("RSA PRIVATE KEY")
    assert "FAKE" not in sent({"a": jwt}) + sent({"a": pem}) + sent({"a": repr(pem[:40])})


@pytest.mark.parametrize("text", KEPT_TEXTS)
def test_text_that_is_kept(text):
    assert REDACTOR.text(text) == text


def test_values_that_are_kept():
    assert REDACTOR.attribute("input.value", KEPT) == KEPT


def test_calls_that_differ_only_in_a_secret_stay_apart():
    def attempts(*passwords):
        tries = [
            span(
                n,
                1,
                "login",
                n * 100,
                n * 100 + 10,
                {"input.value": json.dumps({"password": word})},
                failed=True,
            )
            for n, word in enumerate(passwords, 2)
        ]
        return max(attempt for _, attempt in graph_of(span(1, None, "root", 0, 900), *tries).steps)

    assert (attempts("made-up-1", "made-up-1"), attempts("made-up-1", "made-up-2")) == (1, 0)

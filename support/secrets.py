"""Ways in which a secret stands in a text, and in which that text is wrapped. `§` is the secret."""

import html
import json
import re
from urllib.parse import quote, quote_plus

SECRET = "made0up1FAKE2value3"
# `¶` is a line break.
_LAYOUTS = r"""
Login(user='ann', password='§')
{'api_key': '§', 'user': 'ann'}
{"user": "ann", "password": "§", "wei": 1234567890.123456789012}
{"password":"§","password":""}
{"postgres://app:§@db/shop":"ok"}
{"auth": {"user": "ann", "other": "§"}, "size": "large"}
{"passwords": ["§"], "user": "ann"}
{"API Key": "§"}
[{"name":"DB_PASSWORD","value":"§"},{"name":"x","value":"kept"}]
[{"Name": "/app/db_password", "Type": "SecureString", "Value": "§"}]
{"key":"client_secret","value":{"stringValue":"§"}}
- name: DB_PASSWORD¶  value: §¶- name: REGION¶  value: north
<add key="ApiKey" value="§" />
ParameterKey=DbPassword,ParameterValue=§ --region north
headers=[(b'x-api-key', b'§')]
request.setHeader("Authorization", "Bearer §");
map[Authorization:[Bearer §] Host:[shop]]
auth=('ann', '§')
Config{user=ann, password=§, port=1}
{User:ann Password:§ Port:1}
{:user=>"ann", :password=>"§"}
[password] => §¶[user] => ann
user: ann¶  password: §¶port: 1
timeout = 5¶password           = §¶port = 1
password: |¶  §¶user: ann
password:¶  §¶user: ann
password: str = "§"
const apiKey = `§`;
os.environ["API_KEY"] = "§"
**Password:** § (keep it safe)
<wsse:Password Type="text">§</wsse:Password>
<secret><![CDATA[§]]></secret>
machine example.com login ann password § account north
jdbc:postgresql://db/app?user=ann&password=§&ssl=true
jdbc:oracle:thin:ann/§@db:1521/app
Driver={SQL};UID=ann;PWD={§};Port=1
Server=db;Password=§;Pooling=true
host=db user=ann password=§ sslmode=require
amqp://ann:§@broker/
redis://:§@cache:6379
smtp://ann@example.com:§@mail:25
https://§@git.example.com/a.git
ann:§@tcp(db:3306)/app
https://example.com/v1?key=§&page=2
https://example.com/run?name=a&code=§#top
https://example.com/weather?appid=§&q=Oslo
https://example.com/cart;jsessionid=§?item=1
https://example.com/reset-password/§ expires soon
https://chat.example.com/api/webhooks/1234567890/§ answered 404
https://hooks.example.com/services/T01/B02/§ answered 404
grant_type=password&user[password]=§&scope=a
GET / HTTP/1.1¶Authorization: Token §¶Host: shop
GET / HTTP/1.1¶X-Partner-Key: §¶Host: shop
API_KEY=§ ./run
export GITHUB_TOKEN="§" && make
ENV NPM_TOKEN §¶RUN make
java -Djavax.net.ssl.keyStorePassword=§ -jar a.jar
deploy --token § --region north
["deploy", "--db-password", "§", "-v"]
curl -s -u ann:§ https://example.com
curl -H "X-Api-Key: §" https://example.com
curl -H 'Authorization: Basic §' https://example.com
aws configure set aws_secret_access_key § && make
mysql -u ann -p§ app
docker login -u ann -p § registry
redis-cli -h cache -a § ping
hello 3 auth ann § setname app
CONFIG SET requirepass §
hset user:42 refresh_token § token_type offline
CREATE LOGIN ann WITH PASSWORD = N'§', CHECK_POLICY = OFF
ALTER ROLE ann WITH ENCRYPTED PASSWORD '§' VALID UNTIL 'infinity'
CREATE USER 'ann'@'%' IDENTIFIED WITH caching_sha2_password BY '§'
INSERT INTO users (name, made, password) VALUES ('c', f(1, 2), '§')
rejected Bearer § twice
Incorrect API key provided: §. Check it.
my password is § and it fails
-----BEGIN PRIVATE KEY-----¶§¶-----END PRIVATE KEY-----¶Why does it fail?
"""
LAYOUTS = _LAYOUTS.strip().replace("\n", "\0").replace("¶", "\n").split("\0")

# Each gives the same for a text as for its parts, and leaves letters and digits as they are.
ENCODINGS = {
    "JSON": lambda text: json.dumps(text)[1:-1],
    "JSON for a page": lambda text: re.sub(
        "[<>&=']", lambda c: f"\\u{ord(c[0]):04x}", json.dumps(text)[1:-1]
    ).replace("/", "\\/"),
    "printed bytes": lambda text: repr(b'"' + text.encode())[3:-1],
    "percent": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "entities": html.escape,
    "colours": lambda text: re.sub("[=:]", "\x1b[2m\\g<0>\x1b[0m", text),
}


def wrapped(text, encodings):
    for name in encodings:
        text = ENCODINGS[name](text)
    return text

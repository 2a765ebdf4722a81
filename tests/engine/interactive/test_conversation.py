import base64
import json
from types import SimpleNamespace

from bernstein.engine.interactive.conversation import keep_conversation, kept_conversation
from bernstein.text.credentials import without_credentials


def test_masking_a_conversation_leaves_its_json_whole(tmp_path):
    marker, body = "-----BEGIN " + "PRIVATE KEY-----", base64.b64encode(bytes(range(96))).decode()
    records = [{"text": f"It starts with {marker}"}, {"signature": body}, {"text": f"{marker}\n{body[::-1]}\n"}]
    (tmp_path / "home/chats").mkdir(parents=True)
    (tmp_path / "home/chats/a.jsonl").write_text("\n".join(map(json.dumps, records)))

    keep_conversation(tmp_path, tmp_path / "home", SimpleNamespace(conversation=("chats",)), without_credentials)

    kept = [json.loads(line) for line in kept_conversation(tmp_path)["chats/a.jsonl"].splitlines()]
    assert kept[:2] == records[:2]
    assert body[::-1] not in kept[2]["text"]

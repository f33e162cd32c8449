"""Asks a server through Feast's own client, and prints what it makes of the replies. It runs under FEAST_PYTHON."""

import json
import sys

from feast import FeatureStore, RepoConfig

url, registry = sys.argv[1:]
remote = {"type": "remote", "path": url}
store = FeatureStore(config=RepoConfig(project="shop", provider="local", registry=registry, online_store=remote))
outcomes = []
for request in json.load(sys.stdin):
    try:
        reply = store.get_online_features(**request)
        outcomes.append({"values": reply.to_dict(), "timed": reply.to_dict(include_event_timestamps=True)})
        assert list(reply.to_df()) == list(reply.to_dict())
    except Exception as error:
        outcomes.append({"raised": type(error).__name__, "message": str(error)})
print(json.dumps(outcomes))

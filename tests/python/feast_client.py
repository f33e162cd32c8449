"""Pushes and asks through Feast's own client, and prints what it makes of the replies. It runs under FEAST_PYTHON."""

import json
import sys

import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, PushSource, RepoConfig, ValueType, types

url, registry = sys.argv[1:]
remote = {"type": "remote", "path": url}
store = FeatureStore(config=RepoConfig(project="shop", provider="local", registry=registry, online_store=remote))
pushed, requests = json.load(sys.stdin)

frame, card = pd.DataFrame(pushed), Entity(name="card", value_type=ValueType.STRING)
kinds = {"card": types.String, "amount": types.Float64} | dict.fromkeys(["id", "seq", "shop", "fraud"], types.Int64)
source = PushSource(name="stream", batch_source=FileSource(path="unread.parquet", timestamp_field="ts"))
fields = [Field(name=name, dtype=kind) for name, kind in kinds.items()]
store.apply([card, FeatureView(name="orders", entities=[card], schema=fields, source=source)])
store.push("stream", frame.assign(ts=pd.to_datetime(frame["ts"])))

outcomes = []
for request in requests:
    try:
        reply = store.get_online_features(**request)
        outcomes.append({"values": reply.to_dict(), "timed": reply.to_dict(include_event_timestamps=True)})
        assert list(reply.to_df()) == list(reply.to_dict())
    except Exception as error:
        outcomes.append({"raised": type(error).__name__, "message": str(error)})
print(json.dumps(outcomes))

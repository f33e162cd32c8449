name: shop
timezone: Asia/Kolkata
schedule: "0 2 * * MON"
retain: 365d

# A real shop would have `webhook: ${ALERT_URL}` here, for its chat or its pager.
alerts:
  - command: [sh, -c, cat >> alerts.jsonl]

instances:
  full_fresh: {}                                                          # what ships
  full_stable: { from: full_fresh, frozen: true }                         # all the data, held still
  midi: { from: full_stable, sample: { by: customers.id, share: 0.4 } }   # enough to judge a change
  mini: { from: full_stable, sample: { by: customers.id, keys: 20 } }     # small enough to read

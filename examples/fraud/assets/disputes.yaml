# A customer disputes an order one to four weeks after it, so each file is about the orders of earlier ones.
source:
  files: data/disputes/*.csv
key: order_id
columns:
  order_id: { type: int, references: orders.order_id }
  opened_at: { type: timestamp }
  reason: { allowed: [fraud, not delivered] }

/*---
description: The orders as the rest of the project sees them, whatever becomes of the feed
key: order_id
columns:
  amount: { unit: INR, required: true }
---*/
select
    order_id, ts, customer_id, card_id, category,
    amount
from orders

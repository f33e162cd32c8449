/*---
key: order_id
---*/
select sales.*, disputes.order_id is not null as is_fraud
from sales
left join disputes on disputes.order_id = sales.order_id and disputes.reason = 'fraud'

/*---
description: One row for each airport and day. A correction to a flight rebuilds only its day
partition: { by: day, every: day, start: 2013-01-01, end: 2013-12-31 }
key: [day, origin]
---*/
select cast(scheduled_at as date) as day, origin, count(*) as flights, sum(is_late) as late, avg(delay) as mean_delay
from flights
where scheduled_at >= $start and scheduled_at < $end
group by 1, 2

/*---
key: airline
---*/
select raw_airlines.name as airline, count(*) as flights, avg(is_late) as late_share
from flights join raw_airlines using (carrier)
group by 1

/*---
# An application that was sent twice becomes one row.
key: application_id
upsert: {}

# The five gates. If one fails, the last good version of this table stays, and so does the model.
columns:
  customer_id: { unique: true }                     # no repeated customer
  repaid: { required: true }                        # labels present
  income: { unit: INR, min: 100000, max: 5000000 }  # income in range; a blank passes
checks:
  - { name: enough rows, expect: count(*) >= 1000 }
  - { name: both classes, expect: count(distinct repaid) = 2 }
---*/
with tidied as (
    select
        application_id,
        customer_id,
        applied_on,
        initcap(lower(trim(city))) as city,
        -- The lowest real income, typed a thousand times too large, is far above the highest.
        case when income >= 100000000 then income / 1000 else income end as income,
        amount,
        years_employed,
        late_payments,
        repaid
    from applications
)

select
    application_id,
    customer_id,
    applied_on,
    case city
        when 'Bangalore' then 'Bengaluru'
        when 'Bombay' then 'Mumbai'
        when 'Calcutta' then 'Kolkata'
        when 'Madras' then 'Chennai'
        else city
    end as city,
    income,
    amount,
    amount / nullif(income, 0) as amount_to_income,
    years_employed,
    late_payments,
    repaid
from tidied

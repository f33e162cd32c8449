description: "Orders: one row each"
key: [id, line]
drift: notice
new_columns: allow
columns:
  id: { type: int, required: true, unique: true, references: carts.id, min: 1, pattern: "[0-9]+" }
  amount: { type: "decimal(12,2)", unit: INR, min: 0.5, max: { value: 100000.0, tolerate: 0.01, why: "big # spenders" } }
  payment: { type: text, allowed: [card, "NO", "007", "1e3", "null", "2026-01-01", "10:30", ""], max_null: 0.07 }
  email: { type: text, pii: true, pattern: "a|.+@.+", aliases: [mail, e_mail], description: "Line one\nline two" }
  day: { type: date, format: "%d/%m/%Y", min: 2020-01-01, fresh_within: 90m, drift: off }
  ts: { type: timestamp, max: "2030-01-01T00:00:00Z", fresh_within: { value: 1d, severity: notice } }
  old: { deprecated: true, min: 0, max: z, references: carts.Name, allowed: [1, 2.5, true] }
  bare: {}
  मूल्य: { type: bool, required: { value: true, severity: notice }, fresh_within: 250ms }
checks:
  - median(amount) between 500 and $ceiling
  - { name: both kinds, expect: count(distinct payment) = 2, scope: table }
  - { expect: "coalesce(email, '') <> 'it''s'", tolerate: 0.001, severity: notice, why: typing }

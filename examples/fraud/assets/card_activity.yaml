# What a card had done before a given moment. Training and serving share this one definition.
features:
  from: sales
  entity: card_id
  time: ts
  values:
    orders_last_1h: count(*) over 1h
    usual_amount: avg(amount) over 60d

training_set:
  from: labelled_orders
  time: ts
  features: card_activity
  derive:
    times_usual: amount / usual_amount
  # An order that nobody has disputed yet is not known to be honest until the time for disputes has run out.
  matures: 30d
key: order_id

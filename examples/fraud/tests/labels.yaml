name: only a dispute for fraud makes an order a fraud
asset: labelled_orders
given:
  sales:
    - { order_id: 1 }
    - { order_id: 2 }
    - { order_id: 3 }
  disputes:
    - { order_id: 1, reason: fraud }
    - { order_id: 2, reason: not delivered }
expect:
  - { order_id: 1, is_fraud: true }
  - { order_id: 2, is_fraud: false }
  - { order_id: 3, is_fraud: false }

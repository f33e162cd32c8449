# The definitions of the JSON Schema, from which docs/settings.md is written too. `schema.rs` adds what holds everywhere:
# `is: NAME` refers to a definition, a mapping takes only its listed keys, and a choice may come from the environment.

project:
  type: object
  required: [name]
  properties:
    name: { is: value, description: The project's name }
    timezone: { type: string, default: UTC, description: "The IANA zone of partitions, of SQL's dates, and of times that carry none" }
    vars: { is: vars, description: "Variables: `$NAME` in SQL, and `context.vars` in Python" }
    store: { type: string, default: .tidegate, description: "Where the journal and the tables are kept: a folder, or `s3://BUCKET/PREFIX`" }
    retain: { is: duration, default: 30d, description: How long `gc` keeps old versions that no model needs }
    memory: { type: string, description: "The most memory that a command's work may hold, such as `4GB`. By default a share of the machine's" }
    online: { type: string, default: embedded, description: "Where online features are kept: `embedded`, or a `redis://` URL" }
    engine: { type: string, default: local, description: "Where SQL steps and feature joins run: `local`, or a cluster as `ballista://HOST:PORT`" }
    schedule: { type: string, description: "When `tidegate schedule` builds the assets, as a cron expression" }
    alerts: { is: alerts, description: "Where word of a stop, a failure or a recovery goes" }
    instances:
      description: The same assets on other data, each under its name. The first is the default
      type: object
      additionalProperties: { is: instance }

instance:
  type: [object, "null"]
  properties:
    from: { is: value, description: The instance whose published sources it takes }
    frozen: { is: flag, default: false, description: "Keeps the sources of its first run, until `tidegate refresh`" }
    sample:
      description: Cuts the sources to some keys, and the rows that belong with them
      type: object
      required: [by]
      properties:
        by: { type: string, description: "The keys to pick from, as `SOURCE.COLUMN`" }
        share: { is: share, description: The share of them to pick }
        keys: { is: count, description: "How many to pick, in place of `share`" }
        cover: { is: flag, default: false, description: "Adds the keys that bring in rare categories, missing values and extremes" }
    until: { is: vars, description: "Cuts sources to the rows before a time, as `SOURCE.COLUMN: TIME`" }
    limit: { is: count, description: The most rows that the real loaders read of each source }
    vars: { is: vars, description: Its own values for variables }
    online: { type: string, description: Its own online store }
    engine: { type: string, description: Its own engine }
    alerts: { is: alerts, description: Its own destinations. Only the first instance inherits the project's }

alerts:
  anyOf: [{ type: [array, "null"], items: { is: alert } }, { is: alert }]
alert:
  type: object
  properties:
    webhook: { type: string, description: A URL to post each alert to }
    command: { is: values, description: "A program and its arguments, which reads each alert as a line of JSON" }
    timeout: { is: duration, description: "How long one attempt may take. By default 5s for a webhook, and 10s for a command" }

asset:
  type: object
  properties:
    description: { is: value, description: What the asset is }
    source: { is: source, description: "Makes it a source, which reads from outside the project" }
    features: { is: features, description: Makes it a feature group }
    training_set: { is: training_set, description: "Makes it a training set: rows with features as of each row's time" }
    model: { is: model, description: Makes it a model }
    predictions:
      description: Makes it a table of a model's predictions
      type: object
      required: [model, from]
      properties:
        model: { is: value, description: The model whose champion predicts }
        from: { is: value, description: The table whose rows get a `prediction` }
    key: { is: values, description: The columns that are never missing and are unique together }
    columns:
      description: What each column promises, under its name
      type: [object, "null"]
      additionalProperties: { is: column }
    checks:
      description: SQL conditions on each row, on aggregates of a batch, or on a model's metrics
      anyOf: [{ type: [array, "null"], items: { is: check } }, { is: check }]
    drift: { enum: ["off", notice, stop], description: What a batch unlike the earlier ones does. By default it stops a source }
    new_columns: { enum: [stop, allow, ignore], default: stop, description: What a column that a source has not had before does }
    drop: { is: expressions, description: "Rows to remove before the checks, as `REASON: CONDITION`" }
    upsert:
      description: Keeps one row for each `key`
      type: [object, "null"]
      properties:
        order_by: { is: values, description: The columns that rank a key's rows. By default the order of delivery }
        keep: { enum: [last, first], default: last, description: Which row wins }
        delete_when: { is: value, description: "A SQL condition. If it holds for the winning row, the key is absent" }
    partition:
      description: Builds and gates the table in slices of time
      type: object
      required: [by, every]
      properties:
        by: { is: value, description: A date or timestamp column }
        every: { enum: [hour, day, week, month], description: The length of a partition }
        start: { type: string, description: A time in a step's first partition }
        end: { type: string, description: "A time in a step's last partition, if its data has come to an end" }
    history: { enum: [rebuild, keep], default: rebuild, description: What new code does to the partitions that are already built }
    retry:
      description: Tries the asset again if it fails
      type: object
      required: [attempts]
      properties:
        attempts: { is: count, description: "How many times to try, up to 100" }
        wait: { is: duration, default: 1s, description: "The pause before the second attempt, which doubles after each" }
    timeout: { is: duration, description: How long an attempt may take }
    schedule: { type: string, description: "A cron expression, in place of the project's" }

source:
  type: object
  properties:
    files: { is: values, description: "Paths or patterns. `{name}` captures a part of the path as a column" }
    delimiter: { type: string, description: "The character between fields, or `tab`" }
    decimal: { enum: [".", ","], description: The decimal mark }
    encoding: { type: string, default: utf-8, description: "An encoding's label, such as `windows-1252`" }
    skip: { is: count, description: The number of lines above the header }
    sheet: { is: value, description: The sheet of a workbook }
    nulls: { type: [array, string, number, "null"], description: The words that mean "missing" in every column }
    gone: { enum: [stop, keep, drop], description: "What becomes of a vanished file's rows. By default `keep` with an `upsert`, and else `stop`" }
    database: { type: string, description: "A PostgreSQL URL or a SQLite file, in place of `files`" }
    table: { is: value, description: The database's table or view }
    query: { type: string, description: "One `select`, in place of `table`" }
    cursor: { is: value, description: "A column that grows whenever a row changes, so that only later rows are read" }
    lookback: { is: duration, description: How far behind the cursor to read again }
    delta: { type: string, description: "The folder of a Delta table, in place of `files`" }

column:
  type: [object, "null"]
  properties:
    type:
      description: "`int`, `float`, `decimal(p,s)`, `text`, `bool`, `date` or `timestamp`"
      type: string
      anyOf: [{ enum: [int, float, text, bool, date, timestamp] }, { pattern: "^decimal *\\(" }]
    format: { type: string, description: The strftime pattern of a source's dates or times }
    aliases: { is: values, description: Other names that the column has in a source's files }
    unit: { is: value, description: Its unit }
    description: { is: value, description: What it holds }
    pii: { is: flag, description: "Marks personal data, which stays out of messages, records and models" }
    added_later: { is: flag, default: false, description: Files from before it came may lack it }
    deprecated: { is: flag, default: false, description: "It is on its way out, and may be absent" }
    drift: { enum: ["off", notice, stop], description: "What drift in this column does, in place of the table's setting" }
    required: { anyOf: [{ is: flag }, { is: rule }], description: No value is missing }
    max_null: { anyOf: [{ is: share }, { is: rule }], description: At most this share of values is missing }
    min: { anyOf: [{ is: value }, { is: rule }], description: No value is below this }
    max: { anyOf: [{ is: value }, { is: rule }], description: No value is above this }
    allowed: { anyOf: [{ is: values }, { is: rule }], description: Each value is one of these }
    pattern: { anyOf: [{ is: value }, { is: rule }], description: This regular expression matches the whole of each value }
    unique: { anyOf: [{ is: flag }, { is: rule }], description: No two rows share a value }
    references: { anyOf: [{ type: string }, { is: rule }], description: "Each value is in this `ASSET.COLUMN`" }
    fresh_within: { anyOf: [{ is: duration }, { is: rule }], description: The newest value is no older than this }

rule:
  title: a column's rule, in its long form
  type: object
  required: [value]
  properties:
    value: { description: What the rule would be set to in its short form }
    tolerate: &tolerate { is: share, default: 0, description: The share of rows that may fail }
    severity: &severity { enum: [stop, notice], default: stop, description: What a failure does }
    why: &why { is: value, description: Shown when it fails }

check:
  type: [string, object]
  required: [expect]
  properties:
    expect: { is: value, description: The condition }
    name: { is: value, description: The check's name. By default its text }
    scope: { enum: [batch, table], default: batch, description: What its aggregates cover }
    tolerate: *tolerate
    severity: *severity
    why: *why

features:
  type: object
  required: [from, entity, time, values]
  properties:
    from: { is: value, description: The table of events }
    entity: { is: values, description: The columns that say whose event a row is }
    time: { is: value, description: The column that says when it happened }
    known_at: { is: value, description: The column that says when it became known. By default its `time` }
    ttl: { is: duration, description: How long a latest value stays valid }
    max_lag: { is: duration, description: How long the whole table may be silent before every value is null }
    values: { is: expressions, description: "Each value, as `NAME: EXPRESSION` for the latest, or `NAME: AGGREGATE over LENGTH`" }

training_set:
  type: object
  required: [from, time]
  properties:
    from: { is: value, description: The table whose rows get features }
    time: { is: value, description: The column that holds each row's time }
    features:
      description: Groups, or single values as `GROUP.VALUE`
      anyOf: [{ type: [array, "null"], items: { is: pick } }, { is: pick }]
    derive: { is: expressions, description: "More columns, as `NAME: EXPRESSION`, which are also computed when serving" }
    matures: { is: duration, description: Rows younger than this are dropped as `label not mature` }
    guideline: { type: string, description: "A file that says how rows are labelled, which is versioned with them" }

pick:
  type: [string, object]
  required: [group]
  properties:
    group: { is: value, description: The feature group }
    values: { is: values, description: Only these of its values }
    "on": { is: vars, description: "Where names differ, `ENTITY_COLUMN: COLUMN_OF_FROM`" }
    prefix: { is: value, description: Put before the name of each of its columns }

model:
  type: object
  required: [from, label, inputs]
  properties:
    from: { is: value, description: The table to learn from }
    label: { is: value, description: The column to predict }
    inputs: { is: values, description: The columns to predict it from }
    algorithm: { enum: [logistic, linear, boosted_trees], description: How it learns. A Python model has none }
    params:
      description: The algorithm's settings
      type: [object, "null"]
      properties:
        threshold: { is: share, default: 0.5, description: The least probability that the metrics count as positive }
        weight: { is: value, description: A column that says how much each train row counts }
        resample: { enum: [up, down], description: Balances the classes of the train rows }
        l2: { is: number, description: "The penalty on large weights. By default 1, and 3 for trees" }
        trees: { is: count, default: 100, description: How many trees }
        depth: { is: count, default: 7, description: The most questions that a tree asks of a row }
        learning_rate: { is: share, default: 0.1, description: The share of each tree's correction that is applied }
        sample: { is: share, default: 0.7, description: The share of the train rows that each tree learns from }
    split:
      description: Which rows are held out for the test. By default a hash of the key decides
      type: [object, "null"]
      properties:
        test: { is: share, default: 0.3, description: The share that is held out }
        time: { is: value, description: Holds out the latest by this column }
        group: { is: values, description: Keeps rows that agree in these columns on one side }
    seeds: { is: values, default: 1, description: It is trained once for each. The first one ships }
    promote_if: { is: values, description: "Conditions on the metrics and on `champion`'s, under which it becomes champion" }
    allow_pii: { is: values, description: The inputs that may be personal data }

test:
  anyOf: [{ type: array, items: { is: step_test } }, { is: step_test }]
step_test:
  type: object
  required: [asset, expect]
  properties:
    name: { is: value, description: What the test shows }
    asset: { is: value, description: "The step, feature group or training set to build" }
    given: { type: [object, "null"], additionalProperties: { is: rows }, description: "Rows for the tables that it is built from, under their names" }
    expect: { is: rows, description: The rows of the result }
    vars: { is: vars, description: Other values for the project's variables }
    as_of: { type: string, description: The run's time }
    partition: { type: string, description: A time in the one partition to build }

environment: { type: string, pattern: "\\$\\{.+\\}" }
value: { type: [string, number, boolean] }
values: { type: [array, string, number, boolean], items: { is: value } }
vars: { type: [object, "null"], additionalProperties: { is: value } }
expressions: { type: [object, "null"], additionalProperties: { type: [string, number, boolean, "null"] } }
rows: { type: [array, object, "null"], items: { type: [object, "null"] } }
flag: { anyOf: [{ type: boolean }, { is: environment }] }
count: { anyOf: [{ type: integer, minimum: 0 }, { is: environment }] }
number: { anyOf: [{ type: number, minimum: 0 }, { is: environment }] }
share: { anyOf: [{ type: number, minimum: 0, maximum: 1 }, { is: environment }] }
duration: { anyOf: [{ type: string, pattern: "^[0-9]+ *(ms|s|m|h|d|w)$" }, { is: environment }] }

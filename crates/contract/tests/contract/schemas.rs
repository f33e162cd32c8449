use crate::{assert_verdicts, said, verdict};

fn record(fields: &str) -> String {
    format!("{{'type': 'record', 'name': 'Order', 'fields': [{fields}]}}").replace('\'', "\"")
}

fn message(fields: &str) -> String {
    format!("syntax = 'proto3'; package shop; message Order {{ {fields} }}")
}

#[test]
fn avro_fields_resolve_by_name_alias_and_default() {
    let a = "{'name': 'a', 'type': 'int'}";
    let with_default = "{'name': 'a', 'type': ['null', 'int'], 'default': null}";
    let cases = [
        ("", a, "backward"),
        (a, "", "forward"),
        ("", with_default, "safe"),
        (with_default, "", "safe"),
        (a, "{'name': 'b', 'type': 'int', 'aliases': ['a']}", "forward"),
        (a, "{'name': 'b', 'type': 'int'}", "both"),
        (a, "{'name': 'a', 'type': 'int', 'deprecated': true}", "safe"),
        ("{'name': 'a', 'type': 'int', 'unit': 'INR'}", "{'name': 'a', 'type': 'int', 'unit': 'paise'}", "both"),
    ];
    assert_verdicts("avsc", record, &cases);
}

#[test]
fn avro_types_resolve_by_promotion() {
    let choice = |rest| format!("{{'type': 'enum', 'name': 'E', 'symbols': {rest}}}");
    let time = |unit| format!("{{'type': 'long', 'logicalType': 'timestamp-{unit}'}}");
    let decimal = |scale| format!("{{'type': 'bytes', 'logicalType': 'decimal', 'precision': 9, 'scale': {scale}}}");
    let cases = [
        ("'int'", "'long'", "forward"),
        ("'double'", "'float'", "backward"),
        ("'string'", "'bytes'", "safe"),
        ("'int'", "'string'", "both"),
        ("'int'", "['null', 'int']", "forward"),
        ("{'type': 'array', 'items': 'int'}", "{'type': 'array', 'items': 'long'}", "forward"),
        (&choice("['A']"), &choice("['A', 'B']"), "forward"),
        (&choice("['A'], 'default': 'A'"), &choice("['A', 'B']"), "safe"),
        (&time("millis"), &time("micros"), "both"),
        (&decimal(2), &decimal(3), "both"),
        ("{'type': 'fixed', 'name': 'F', 'size': 2}", "{'type': 'fixed', 'name': 'F', 'size': 3}", "both"),
    ];
    assert_verdicts("avsc", |kind| record(&format!("{{'name': 'a', 'type': {kind}}}")), &cases);
}

#[test]
fn avro_records_may_be_shared_and_recursive() {
    let order = |first, second, kind| {
        let place = format!("{{'type': 'record', 'name': 'Place', 'fields': [{{'name': 'zip', 'type': '{kind}'}}]}}");
        record(&format!(
            "{{'name': '{first}', 'type': {place}}}, {{'name': '{second}', 'type': 'Place'}}, \
             {{'name': 'parent', 'type': ['null', 'Order']}}"
        ))
    };
    let old = order("from", "to", "int");
    assert_eq!(verdict(&[("a.avsc", &old), ("b.avsc", &order("to", "from", "int"))]), "same");
    let changes = said(&[("a.avsc", &old), ("b.avsc", &order("to", "from", "string"))]);
    assert_eq!(changes, ["from.zip changed type from int to string"]);
}

#[test]
fn protobuf_goes_by_field_number() {
    let cases = [
        ("int32 a = 1;", "int32 a = 1; string b = 2;", "safe"),
        ("int32 a = 1;", "reserved 1;", "forward"),
        ("int32 a = 1 [deprecated = true];", "reserved 1;", "safe"),
        ("reserved 1;", "int32 a = 1;", "both"),
        ("int32 a = 1;", "int32 b = 1;", "forward"),
        ("int32 a = 1;", "int32 a = 2;", "both"),
        ("int32 a = 1; int32 b = 2;", "int32 b = 2; int32 a = 1;", "same"),
        ("int32 a = 1;", "int64 a = 1;", "forward"),
        ("int32 a = 1;", "sint32 a = 1;", "both"),
        ("float a = 1;", "double a = 1;", "both"),
        ("int32 a = 1;", "repeated int32 a = 1;", "both"),
        ("int32 a = 1;", "optional int32 a = 1;", "same"),
        ("int32 a = 1; int32 b = 2;", "oneof x { int32 a = 1; int32 b = 2; }", "backward"),
        ("map<string, int32> a = 1;", "map<string, string> a = 1;", "both"),
        ("enum E { A = 0; } E e = 1;", "enum E { A = 0; B = 1; } E e = 1;", "safe"),
        ("enum E { A = 0; B = 1; } E e = 1;", "enum E { A = 0; B = 2; } E e = 1;", "both"),
        (
            "message P { int32 z = 1; } P p = 1; Order up = 2;",
            "message Q { int32 z = 1; } Q p = 1; Order up = 2;",
            "same",
        ),
    ];
    assert_verdicts("proto", message, &cases);
    let proto2 = |fields: &str| format!("syntax = 'proto2'; message Order {{ {fields} }}");
    let cases =
        [("required int32 a = 1;", "optional int32 a = 1;", "forward"), ("", "required int32 a = 1;", "backward")];
    assert_verdicts("proto", proto2, &cases);
}

#[test]
fn protobuf_imports_lie_beside_the_file() {
    let order = |import| {
        format!(
            "syntax = 'proto3'; import '{import}'; import 'google/protobuf/timestamp.proto'; \
             message Order {{ Money paid = 1; google.protobuf.Timestamp at = 2; }}"
        )
    };
    let money = |kind| format!("syntax = 'proto3'; message Money {{ {kind} units = 1; }}");
    let (old, new, whole, text) = (order("m1.proto"), order("m2.proto"), money("int64"), money("string"));
    let files = [("old.proto", &*old), ("new.proto", &new), ("m1.proto", &whole), ("m2.proto", &text)];
    assert_eq!(said(&files), ["Money units changed type from int64 to string"]);
}

#[test]
fn different_formats_are_compared_on_what_both_can_say() {
    let yaml = "key: id\ncolumns: {id: {type: int}, amount: {type: float, unit: INR, min: 0}, tags: {}}";
    let fields = "{'name': 'ID', 'type': 'long'}, {'name': 'amount', 'type': ['null', 'double']}, \
                  {'name': 'tags', 'type': ['null', {'type': 'array', 'items': 'string'}]}";
    let (avro, proto) = (record(fields), message("int64 id = 1; double amount = 2; repeated string tags = 3;"));
    assert_eq!(verdict(&[("a.yaml", yaml), ("b.avsc", &avro)]), "same");
    assert_eq!(verdict(&[("a.yaml", yaml), ("b.proto", &proto)]), "same");
    assert_eq!(verdict(&[("a.avsc", &avro), ("b.proto", &proto)]), "same");
    let nullable = record(&fields.replace("'long'", "['null', 'long']"));
    assert_eq!(said(&[("a.yaml", yaml), ("b.avsc", &nullable)]), ["id no longer promises `required`"]);
    assert_eq!(verdict(&[("a.yaml", yaml), ("b.proto", &proto.replace("double", "string"))]), "both");
}

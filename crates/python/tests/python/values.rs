//! No value changes on the way in or out.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use tidegate_core::{Type, Zone, conform};
use tidegate_python::{Error, Frame};

use crate::{call, frame, run, script, shown, warm, whole};

fn conformed(array: &ArrayRef) -> ArrayRef {
    conform(array, &Type::of(array.data_type()).unwrap(), Zone::UTC).unwrap()
}

fn awkward() -> Frame {
    let ints: ArrayRef = Arc::new(Int64Array::from(vec![Some(i64::MAX), None, Some((1 << 53) + 1)]));
    let decimals = |values: Vec<Option<i128>>, precision| {
        Arc::new(Decimal128Array::from(values).with_precision_and_scale(precision, 2).unwrap())
    };
    let record = vec![Field::new("n", DataType::Int64, true)];
    let instants = vec![Some(1_772_323_200_000_001), None, Some(253_370_764_800_000_000)];
    let columns: [(&str, ArrayRef); 16] = [
        ("int", Arc::new(Int64Array::from(vec![i64::MIN, 0, i64::MAX]))),
        ("int_null", ints.clone()),
        ("bool_null", Arc::new(BooleanArray::from(vec![Some(true), None, Some(false)]))),
        ("float_null", Arc::new(Float64Array::from(vec![Some(-0.0), None, Some(f64::INFINITY)]))),
        ("float_nan", Arc::new(Float64Array::from(vec![0.1, f64::NAN, 5e-324]))),
        ("float_both", Arc::new(Float64Array::from(vec![Some(f64::NAN), None, Some(1.0)]))),
        ("decimal", decimals(vec![Some(100), None, Some(-5)], 12)),
        ("wide", decimals(vec![Some(10_i128.pow(38) - 1), None, Some(0)], 38)),
        ("blank", decimals(vec![None; 3], 5)),
        ("text", Arc::new(StringArray::from(vec![Some(""), None, Some("NaN मूल्य")]))),
        ("bytes", Arc::new(BinaryArray::from(vec![Some(&[0_u8, 255][..]), None, Some(&[])]))),
        ("date", Arc::new(Date32Array::from(vec![Some(-719_162), None, Some(2_932_896)]))),
        ("instant", Arc::new(TimestampMicrosecondArray::from(instants).with_timezone("UTC"))),
        (
            "ints",
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>([
                Some(vec![Some(i64::MAX), None]),
                None,
                Some(vec![]),
            ])),
        ),
        (
            "floats",
            Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(f64::NAN), None]), None, None])),
        ),
        ("record", Arc::new(StructArray::new(record.into(), vec![ints], Some(vec![true, true, false].into())))),
    ];
    frame(columns.iter().map(|(name, array)| (*name, conformed(array))))
}

#[test]
fn every_kind_of_frame_returns_what_it_was_given() {
    let Frame { schema, batches } = awkward();
    let pieces = [vec![batches[0].slice(0, 1), batches[0].slice(1, 2)], vec![batches[0].slice(1, 1)], vec![]];
    for annotation in ["", ": pl.DataFrame", ": pl.LazyFrame", ": pa.Table"] {
        for batches in pieces.clone() {
            let given = Frame { schema: schema.clone(), batches };
            let text = format!("import polars as pl, pyarrow as pa\ndef step(t{annotation}): return t");
            let (back, given) = (whole(&run(&text, std::slice::from_ref(&given))), whole(&given));
            assert_eq!(back.num_columns(), given.num_columns());
            for (field, column) in schema.fields().iter().zip(given.columns()) {
                assert_eq!(&conformed(&back[field.name()]), column, "{} in t{annotation}", field.name());
            }
        }
    }
}

#[test]
fn pandas_gets_writable_numpy_columns_and_local_times() {
    let text = "
def step(t):
    assert [str(t[name].dtype) for name in ('int', 'float_null', 'float_nan')] == ['int64', 'float64', 'float64']
    t.loc[0, 'int'] = 5
    t['int_null'] -= 1
    t = t.assign(hour=t['instant'].dt.hour, year=t['date'].dt.year, double=t['decimal'] * 2)
    return t[['int', 'int_null', 'hour', 'year', 'double']].head(1)";
    assert_eq!(shown(&run(text, &[awkward()])), "int=5 int_null=9223372036854775806 hour=5.0 year=1 double=2.00");
}

fn sales() -> Frame {
    frame([
        ("city", Arc::new(StringArray::from(vec!["a", "b", "a"])) as ArrayRef),
        ("n", Arc::new(Int64Array::from(vec![1, 2, 3]))),
    ])
}

#[test]
fn an_index_becomes_columns_unless_it_only_numbers_rows() {
    let cases = [
        ("t[t.n != 2].sort_values('n', ascending=False)", "city=a,a n=3,1"),
        ("t.groupby('city').sum()", "city=a,b n=4,2"),
        ("t.groupby('city').size()", "city=a,b value=2,1"),
        ("t.groupby(['city', 'n']).agg(k=('n', 'size'))", "city=a,a,b n=1,3,2 k=1,1,1"),
        ("t.groupby('city').agg({'n': ['min', 'max']})", "city=a,b n_min=1,2 n_max=3,2"),
        ("t.groupby('city')[['n']].apply(lambda rows: rows.head(1))", "city=a,b n=1,2"),
        ("t.set_index('n')", "n=1,2,3 city=a,b,a"),
        ("t.set_index('n', drop=False)", "city=a,b,a n=1,2,3"),
        ("t[['n']].agg(['min', 'max'])", "index=min,max n=1,3"),
        ("t.groupby(pd.cut(t.n, [0, 9]), observed=True)[['city']].count()", "n=(0, 9] city=3"),
        ("pd.DataFrame({0: pd.period_range('2026-03', periods=1, freq='M')})", "0=2026-03"),
    ];
    for (result, expected) in cases {
        let text = format!("import pandas as pd\ndef step(t): return {result}");
        assert_eq!(shown(&run(&text, &[sales()])), expected, "{result}");
    }
}

#[test]
fn anything_with_an_arrow_stream_may_be_returned() {
    let text = "
class Foreign:
    def __init__(self, table): self.__arrow_c_stream__ = table.__arrow_c_stream__
def step(t: 'pa.Table'): return Foreign(t)";
    assert_eq!(shown(&run(text, &[sales()])), "city=a,b,a n=1,2,3");
}

#[test]
fn what_is_no_table_is_refused_without_showing_data() {
    let cases = [
        ("None", "None is not"),
        ("{'a': ['secret']}", "a `dict` is not"),
        ("pd.DataFrame({'a': [1, 'secret']})", "column `a` (int, str)"),
        ("pd.concat([t, t.n], axis=1)", "two columns are named `n`"),
        ("pl.DataFrame({'a': [object()]})", "Python objects"),
    ];
    for (result, expected) in cases {
        let text = format!("import pandas as pd, polars as pl\ndef step(t): return {result}");
        let error = call(&warm(), &script(&text), &[sales()]).unwrap_err();
        assert!(
            matches!(&error, Error::Setup(said) if said.contains(expected) && !said.contains("secret")),
            "{error:?}"
        );
    }
}

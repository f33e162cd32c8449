//! `array_agg` and `string_agg` with `distinct` or `order by`, for all of a query's groups at once. DataFusion would
//! keep an object for each value, and an accumulator for each group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray, UInt32Array, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, concat, filter, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator, Signature,
};

use super::distinct::Distincts;
use super::fold::passing;
use super::lists::{by_group, lists, singles, unlist};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Ordered(Arc<AggregateUDF>);

/// Keeps rows of a value and its keys, and shows `inner` each group's values in order once the groups are complete.
struct Sorting {
    inner: Box<dyn GroupsAccumulator>,
    fields: Fields,
    /// How to sort by each of the last fields.
    order: Vec<SortOptions>,
    rows: Vec<ArrayRef>,
    owners: Vec<usize>,
    groups: usize,
    /// Of `rows`.
    bytes: usize,
}

/// What to call in its place, in an optimised query that has groups.
pub(crate) fn substitute(call: &AggregateFunction, schema: &DFSchema) -> Option<Expr> {
    let (value, keys) = (call.params.args.first()?, || call.params.order_by.iter().map(|key| &key.expr));
    let is_plain = |part: &Expr| part.get_type(schema).is_ok_and(|kind| !kind.is_null() && !kind.is_nested());
    let applies = matches!(call.func.name(), "array_agg" | "string_agg")
        && if call.params.distinct { keys().all(|key| key == value) } else { keys().len() > 0 }
        && keys().chain([value]).all(is_plain);
    let func = applies.then(|| ordered(call.func.clone()))?;
    Some(Expr::AggregateFunction(AggregateFunction { func, params: call.params.clone() }))
}

pub(crate) fn ordered(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Ordered(function)))
}

fn fields(kinds: impl IntoIterator<Item = DataType>) -> Fields {
    kinds.into_iter().enumerate().map(|(place, kind)| Field::new(place.to_string(), kind, true)).collect()
}

impl AggregateUDFImpl for Ordered {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.return_type(given)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let value = call.input_fields[0].data_type().clone();
        let keys = call.ordering_fields.iter().map(|key| key.data_type().clone());
        let item = if call.is_distinct { value } else { DataType::Struct(fields([value].into_iter().chain(keys))) };
        Ok(vec![Arc::new(Field::new(format!("{}[state]", call.name), DataType::new_list(item, true), true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("this `{}` is only for groups", self.name())
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let inner =
            self.0.create_groups_accumulator(AccumulatorArgs { is_distinct: false, order_bys: &[], ..call.clone() })?;
        let (value, mut order) = (call.expr_fields[0].data_type(), call.order_bys.iter().map(|key| key.options));
        let sorting = |fields, order| {
            Box::new(Sorting { inner, fields, order, rows: vec![], owners: vec![], groups: 0, bytes: 0 })
        };
        if call.is_distinct {
            let sorting = sorting(fields([value.clone()]), vec![order.next().unwrap_or_default()]);
            return Ok(Box::new(Distincts::new(sorting, value)?.with_nulls()));
        }
        let keys = call.order_bys.iter().map(|key| key.expr.data_type(call.schema)).collect::<Result<Vec<_>>>()?;
        Ok(sorting(fields([value.clone()].into_iter().chain(keys)), order.collect()))
    }

    /// It needs its keys, but not rows that are sorted by them.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }
}

impl Sorting {
    /// Of a call's arguments, which end in its keys.
    fn rows_of(&self, values: &[ArrayRef]) -> Result<ArrayRef> {
        let columns = [&values[..1], &values[values.len() + 1 - self.fields.len()..]].concat();
        Ok(Arc::new(StructArray::try_new(self.fields.clone(), columns, None)?))
    }

    fn add(&mut self, rows: ArrayRef, owners: &[usize], chosen: Option<NullBuffer>, total: usize) -> Result<()> {
        match chosen {
            Some(chosen) => {
                self.owners.extend(chosen.valid_indices().map(|row| owners[row]));
                self.rows.push(filter(&rows, &chosen.into_inner().into())?);
            }
            None => {
                self.owners.extend(owners);
                self.rows.push(rows);
            }
        }
        self.bytes += self.rows.last().map_or(0, |rows| rows.get_array_memory_size());
        self.groups = total;
        Ok(())
    }

    /// Gives up the first groups: their rows, group by group, and the size of each group.
    fn remove(&mut self, emit: EmitTo) -> Result<(ArrayRef, Vec<usize>)> {
        let count = if let EmitTo::First(count) = emit { count } else { self.groups };
        self.bytes = 0;
        let rows = match &std::mem::take(&mut self.rows)[..] {
            [] => new_empty_array(&DataType::Struct(self.fields.clone())),
            rows => concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        };
        let (places, mut lengths) = by_group(&std::mem::take(&mut self.owners), self.groups)?;
        let (staying, going) = (lengths.split_off(count), lengths.iter().sum());
        let later = take(&rows, &places.slice(going, places.len() - going), None)?;
        self.add(later, &owners(&staying), None, staying.len())?;
        Ok((take(&rows, &places.slice(0, going), None)?, lengths))
    }
}

fn owners(lengths: &[usize]) -> Vec<usize> {
    lengths.iter().enumerate().flat_map(|(group, length)| std::iter::repeat_n(group, *length)).collect()
}

impl GroupsAccumulator for Sorting {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.add(self.rows_of(values)?, groups, filter.map(passing), total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let (rows, owners) = unlist(&states[0], groups);
        self.add(rows, &owners, None, total)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(vec![singles(&self.rows_of(values)?, filter.map(passing))?])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (rows, lengths) = self.remove(emit)?;
        Ok(vec![lists(rows, lengths)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (rows, lengths) = self.remove(emit)?;
        let columns = rows.as_struct().columns();
        let keys = &columns[columns.len() - self.order.len()..];
        let field =
            |(key, order): (&ArrayRef, &SortOptions)| SortField::new_with_options(key.data_type().clone(), *order);
        let keys = RowConverter::new(keys.iter().zip(&self.order).map(field).collect())?.convert_columns(keys)?;
        let (mut places, mut start) = (Vec::from_iter(0..rows.len() as u32), 0);
        for length in &lengths {
            places[start..][..*length].sort_by_key(|place| keys.row(*place as usize));
            start += length;
        }
        let values = take(&columns[0], &UInt32Array::from(places), None)?;
        self.inner.update_batch(&[values], &owners(&lengths), None, lengths.len())?;
        self.inner.evaluate(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.bytes + self.owners.capacity() * size_of::<usize>()
    }
}

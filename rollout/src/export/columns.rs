//! Makes Arrow columns from a list of things, a field at a time. Types follow from the method.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, Float64Array, Int64Array, ListArray,
    PrimitiveArray, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::view::calls::Body;

pub struct Columns<'a, T> {
    items: Vec<&'a T>,
    fields: Vec<Field>,
    arrays: Vec<ArrayRef>,
}

impl<'a, T> Columns<'a, T> {
    pub fn of(items: impl IntoIterator<Item = &'a T>) -> Self {
        Self { items: items.into_iter().collect(), fields: Vec::new(), arrays: Vec::new() }
    }

    pub fn into_batch(self) -> RecordBatch {
        self.into_structs(None).into()
    }

    pub fn text(self, name: &str, get: impl Fn(&'a T) -> &'a str) -> Self {
        self.maybe_text(name, |item| Some(get(item)))
    }

    pub fn maybe_text<S: AsRef<str>>(self, name: &str, get: impl Fn(&'a T) -> Option<S>) -> Self {
        let array: StringArray = self.each(get).collect();
        self.with(name, Arc::new(array))
    }

    /// They can be most of a process's memory, so each is put together alone, into room that fits.
    pub fn body(self, name: &str, get: impl Fn(&'a T) -> Option<&'a Body>) -> Self {
        let bytes = self.each(&get).flatten().map(Body::size).sum();
        let mut array = StringBuilder::with_capacity(self.items.len(), bytes);
        array.extend(self.each(get).map(|body| body.map(Body::text)));
        self.with(name, Arc::new(array.finish()))
    }

    /// An enum, spelled as in JSON.
    pub fn word<W: Serialize>(self, name: &str, get: impl Fn(&'a T) -> W) -> Self {
        self.maybe_text(name, |item| Some(serde_json::json!(get(item)).as_str()?.to_owned()))
    }

    /// A count past 2^63, which only a faulty upstream reports, is null.
    pub fn integer<N: TryInto<i64>>(self, name: &str, get: impl Fn(&'a T) -> Option<N>) -> Self {
        let array: Int64Array = self.each(|item| get(item)?.try_into().ok()).collect();
        self.with(name, Arc::new(array))
    }

    pub fn float(self, name: &str, get: impl Fn(&'a T) -> Option<f64>) -> Self {
        let array: Float64Array = self.each(get).collect();
        self.with(name, Arc::new(array))
    }

    pub fn flag(self, name: &str, get: impl Fn(&'a T) -> bool) -> Self {
        let array: BooleanArray = self.each(|item| Some(get(item))).collect();
        self.with(name, Arc::new(array))
    }

    pub fn time(self, name: &str, get: impl Fn(&'a T) -> Option<Timestamp>) -> Self {
        let array: TimestampMicrosecondArray =
            self.each(|item| Some(get(item)?.as_microsecond())).collect();
        self.with(name, Arc::new(array.with_timezone("UTC")))
    }

    /// Lists of numbers, copied once and taken bit for bit as `P`, which is as wide as `N`.
    pub fn numbers<P: ArrowPrimitiveType, N: ArrowNativeType>(
        self,
        name: &str,
        get: impl Fn(&'a T) -> &'a [N],
    ) -> Self {
        let lists: Vec<_> = self.each(get).collect();
        let values = PrimitiveArray::<P>::new(Buffer::from_vec(lists.concat()).into(), None);
        self.with_lists(name, &lists, Field::new_list_field(P::DATA_TYPE, true), Arc::new(values))
    }

    /// Lists of JSON values of any shape, marked so that Hugging Face `datasets` decodes them.
    pub fn documents(self, name: &str, get: impl Fn(&'a T) -> &'a [Box<RawValue>]) -> Self {
        let lists: Vec<_> = self.each(get).collect();
        let texts = lists.iter().copied().flatten().map(|json| Some(json.get()));
        let json = [("ARROW:extension:name", "arrow.json"), ("ARROW:extension:metadata", "")];
        let item = Field::new_list_field(DataType::Utf8, true).with_metadata(json);
        self.with_lists(name, &lists, item, Arc::new(texts.collect::<StringArray>()))
    }

    pub fn records<U: 'a>(
        self,
        name: &str,
        get: impl Fn(&'a T) -> &'a [U],
        fill: impl FnOnce(Columns<'a, U>) -> Columns<'a, U>,
    ) -> Self {
        let lists: Vec<_> = self.each(get).collect();
        let values = fill(Columns::of(lists.iter().copied().flatten())).into_structs(None);
        let values: ArrayRef = Arc::new(values);
        let item = Field::new_list_field(values.data_type().clone(), true);
        self.with_lists(name, &lists, item, values)
    }

    /// A struct that is null where `is_there` says no. `fill` reads it from the same items.
    pub fn record(
        self,
        name: &str,
        is_there: impl Fn(&'a T) -> bool,
        fill: impl FnOnce(Self) -> Self,
    ) -> Self {
        let nulls = self.each(is_there).collect();
        let array = fill(Self::of(self.items.clone())).into_structs(Some(nulls));
        self.with(name, Arc::new(array))
    }

    fn each<V>(&self, get: impl Fn(&'a T) -> V) -> impl Iterator<Item = V> {
        self.items.iter().copied().map(get)
    }

    fn with_lists<U>(self, name: &str, lists: &[&[U]], item: Field, values: ArrayRef) -> Self {
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.len()));
        self.with(name, Arc::new(ListArray::new(item.into(), offsets, values, None)))
    }

    fn with(mut self, name: &str, array: ArrayRef) -> Self {
        self.fields.push(Field::new(name, array.data_type().clone(), true));
        self.arrays.push(array);
        self
    }

    fn into_structs(self, nulls: Option<NullBuffer>) -> StructArray {
        StructArray::new(self.fields.into(), self.arrays, nulls)
    }
}

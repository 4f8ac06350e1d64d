//! Lookup tables: fixed ones that are filled once, from tensors or a text file, and mutable ones.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use anabranch_ir::{Datum, Effects, Env, Value, Values};
use anabranch_tensor::memory::Charge;
use anabranch_tensor::{Bytes, DType, Dims, Result, Shape, Tensor, bail, ensure, err};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::buckets::Buckets;
use super::text::parse_numbers;
use crate::elements::{cells, from_cells};
use crate::registry::{Op, multi, op};
use crate::{Context, Kernel};

pub(super) const OPS: &[Op] = &[
    op("HashTable", |cx| shared(cx, false)),
    op("HashTableV2", |cx| shared(cx, false)),
    op("MutableHashTable", |cx| shared(cx, true)),
    op("MutableHashTableV2", |cx| shared(cx, true)),
    op("MutableHashTableOfTensors", |cx| shared(cx, true)),
    op("MutableHashTableOfTensorsV2", |cx| shared(cx, true)),
    op("MutableDenseHashTableV2", dense),
    op("AnonymousHashTable", |cx| anonymous(cx, false)),
    op("AnonymousMutableHashTable", |cx| anonymous(cx, true)),
    op("AnonymousMutableHashTableOfTensors", |cx| anonymous(cx, true)),
    op("LookupTableFind", find),
    op("LookupTableFindV2", find),
    op("LookupTableSize", size),
    op("LookupTableSizeV2", size),
    multi("LookupTableExport", export),
    multi("LookupTableExportV2", export),
    multi("LookupTableImport", |cx| change(cx, |table, args| table.import(args[0], args[1]))),
    multi("LookupTableImportV2", |cx| change(cx, |table, args| table.import(args[0], args[1]))),
    multi("InitializeTable", |cx| change(cx, |table, args| table.import(args[0], args[1]))),
    multi("InitializeTableV2", |cx| change(cx, |table, args| table.import(args[0], args[1]))),
    multi("InitializeTableFromTextFile", from_text_file),
    multi("InitializeTableFromTextFileV2", from_text_file),
    multi("LookupTableInsert", |cx| change(cx, |table, args| table.insert(args[0], args[1]))),
    multi("LookupTableInsertV2", |cx| change(cx, |table, args| table.insert(args[0], args[1]))),
    multi("LookupTableRemoveV2", |cx| change(cx, |table, args| table.remove(args[0]))),
];

/// The bytes of each key, and of each element of its value.
type Entries = IndexMap<Bytes, Row, FxBuildHasher>;

/// The elements of one key's value.
#[derive(PartialEq)]
struct Row {
    cells: Vec<Bytes>,
    _charge: Charge,
}

impl Row {
    /// About what the allocator and the map add to each string of bytes.
    const OVERHEAD_BYTES: usize = 64;

    fn new(key: &[u8], value: &[&[u8]]) -> Result<Self> {
        let bytes = value.iter().chain([&key]).map(|it| it.len() + Self::OVERHEAD_BYTES).sum();
        let _charge = Charge::lasting(bytes)?;
        Ok(Self { cells: value.iter().map(|cell| cell.to_vec()).collect(), _charge })
    }
}

impl std::ops::Deref for Row {
    type Target = [Bytes];

    fn deref(&self) -> &[Bytes] {
        &self.cells
    }
}

#[derive(Clone)]
struct Schema {
    key: DType,
    value: DType,
    value_dims: Dims,
    mutable: bool,
}

struct Table {
    schema: Schema,
    /// How a dense table is exported.
    buckets: Option<Buckets>,
    /// `None` until a fixed table is filled.
    entries: RwLock<Option<Entries>>,
}

impl Schema {
    fn new(cx: &Context, mutable: bool) -> Result<Self> {
        let shape = cx.node().get_opt::<Shape>("value_shape")?.unwrap_or_else(Shape::scalar);
        let value_dims =
            shape.to_fixed().ok_or_else(|| err!("a table's values need a full shape"))?;
        Ok(Self { key: cx.attr("key_dtype")?, value: cx.attr("value_dtype")?, value_dims, mutable })
    }

    fn into_table(self) -> Table {
        Table {
            entries: RwLock::new(self.mutable.then(Entries::default)),
            schema: self,
            buckets: None,
        }
    }

    fn width(&self) -> usize {
        self.value_dims.iter().product()
    }

    fn keys<'t>(&self, keys: &'t Tensor) -> Result<Vec<&'t [u8]>> {
        ensure!(
            keys.dtype() == self.key,
            "the table's keys are {}, not {}",
            self.key,
            keys.dtype()
        );
        cells(keys)
    }

    fn values<'t>(&self, values: &'t Tensor) -> Result<Vec<&'t [u8]>> {
        ensure!(
            values.dtype() == self.value,
            "the table's values are {}, not {}",
            self.value,
            values.dtype()
        );
        cells(values)
    }

    /// Adds entries. Only in a mutable table may a key change its value.
    fn extend(&self, entries: &mut Entries, keys: &Tensor, values: &Tensor) -> Result<()> {
        let fits = values.len() == keys.len() * self.width();
        ensure!(
            fits,
            "values of shape {} do not fit keys of shape {}",
            values.shape(),
            keys.shape()
        );
        for (key, value) in
            self.keys(keys)?.into_iter().zip(self.values(values)?.chunks(self.width().max(1)))
        {
            let old = entries.insert(key.to_vec(), Row::new(key, value)?);
            let consistent = self.mutable || old.is_none_or(|old| old.cells == value);
            ensure!(consistent, FailedPrecondition, "a table is given two values for one key");
        }
        Ok(())
    }
}

impl Table {
    fn open(handle: &Datum) -> Result<&Self> {
        Kernel::open(handle, "a table")
    }

    fn read(&self) -> RwLockReadGuard<'_, Option<Entries>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Option<Entries>> {
        self.entries.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The keys to find or change, none of which may mark a dense table's unused buckets.
    fn keys<'t>(&self, keys: &'t Tensor) -> Result<Vec<&'t [u8]>> {
        let keys = self.schema.keys(keys)?;
        let mut markers = self.buckets.iter().flat_map(|buckets| &buckets.markers);
        let reserved = markers.any(|marker| keys.contains(&&marker[..]));
        ensure!(!reserved, "the empty key and the deleted key cannot be used");
        Ok(keys)
    }

    /// The default is one value, or one for each key.
    fn find(&self, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        let (schema, entries) = (&self.schema, self.read());
        let Some(entries) = &*entries else {
            bail!(FailedPrecondition, "the table is not initialized")
        };
        let (width, defaults) = (schema.width(), schema.values(default)?);
        let fits = defaults.len() == width || defaults.len() == width * keys.len();
        ensure!(fits, "a default of shape {} does not fit the table", default.shape());
        let mut found = Vec::with_capacity(keys.len() * width);
        for key in self.keys(keys)? {
            match entries.get(key) {
                Some(value) => found.extend(value.iter().map(Vec::as_slice)),
                None => found.extend(&defaults[found.len() % defaults.len().max(1)..][..width]),
            }
        }
        from_cells(schema.value, &[keys.dims(), &schema.value_dims].concat(), &found)
    }

    /// Replaces everything. A fixed table may be given the same again, but nothing else.
    fn import(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let mut new = Entries::default();
        self.schema.extend(&mut new, keys, values)?;
        if let Some(buckets) = &self.buckets {
            new.retain(|key, _| !buckets.markers.contains(key));
            buckets.resize(keys.len());
        }
        let mut entries = self.write();
        let allowed = self.schema.mutable || entries.as_ref().is_none_or(|old| *old == new);
        ensure!(allowed, FailedPrecondition, "the table is already initialized with other data");
        *entries = Some(new);
        Ok(())
    }

    fn insert(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        ensure!(self.schema.mutable, Unimplemented, "a fixed table cannot change");
        let (added, mut entries) = (self.keys(keys)?.len(), self.write());
        let entries = entries.get_or_insert_default();
        self.buckets.iter().for_each(|buckets| buckets.reserve(entries.len() + added));
        self.schema.extend(entries, keys, values)
    }

    fn remove(&self, keys: &Tensor) -> Result<()> {
        ensure!(self.schema.mutable, Unimplemented, "a fixed table cannot change");
        let mut entries = self.write();
        for key in self.keys(keys)? {
            entries.get_or_insert_default().swap_remove(key);
        }
        Ok(())
    }

    fn export(&self) -> Result<Vec<Datum>> {
        let (schema, entries) = (&self.schema, self.read());
        let Some(entries) = &*entries else { bail!(Aborted, "the table is not initialized") };
        let keys: Vec<_> = entries.keys().map(Vec::as_slice).collect();
        if let Some(buckets) = &self.buckets {
            let rows = buckets.place(&keys, schema.key)?;
            let zeros = Tensor::zeros(schema.value, &[schema.width()])?;
            let zeros: Vec<_> = cells(&zeros)?.into_iter().map(Bytes::from).collect();
            let keys: Vec<_> =
                rows.iter().map(|row| row.map_or(&buckets.markers[0][..], |at| keys[at])).collect();
            let values = rows.iter().flat_map(|row| row.map_or(&zeros, |at| &entries[at].cells));
            let values: Vec<_> = values.map(Vec::as_slice).collect();
            return Ok(vec![
                from_cells(schema.key, &[rows.len(), 1], &keys)?.into(),
                from_cells(schema.value, &[rows.len(), schema.width()], &values)?.into(),
            ]);
        }
        let values: Vec<_> =
            entries.values().flat_map(|row| row.iter()).map(Vec::as_slice).collect();
        let dims = [&[keys.len()], &schema.value_dims[..]].concat();
        Ok(vec![
            from_cells(schema.key, &dims[..1], &keys)?.into(),
            from_cells(schema.value, &dims, &values)?.into(),
        ])
    }
}

fn shared(cx: &mut Context, mutable: bool) -> Result<Value> {
    let schema = Schema::new(cx, mutable)?;
    Kernel::handle(cx.shared(|| schema.into_table())?).single(cx)
}

fn dense(cx: &mut Context) -> Result<Value> {
    let (schema, [empty, deleted]) = (Schema::new(cx, true)?, cx.inputs()?);
    let marker = |key| {
        let key = cx.known_tensor(key)?;
        ensure!(key.rank() == 0, Unimplemented, "a table's keys must be scalars");
        Ok(schema.keys(&key)?.concat())
    };
    let markers = [marker(empty)?, marker(deleted)?];
    let buckets =
        Buckets::new(markers, cx.attr("initial_num_buckets")?, cx.attr("max_load_factor")?)?;
    Kernel::handle(cx.shared(|| Table { buckets: Some(buckets), ..schema.into_table() })?)
        .single(cx)
}

/// Makes a new table each time it runs.
fn anonymous(cx: &mut Context, mutable: bool) -> Result<Value> {
    let schema = Schema::new(cx, mutable)?;
    let make =
        move |_: &[Datum], _: &Env| Ok(vec![Datum::Opaque(Arc::new(schema.clone().into_table()))]);
    Kernel::general(Effects::WRITES, make).single(cx)
}

fn reader(read: fn(&Table, &[Datum]) -> Result<Vec<Datum>>) -> Kernel {
    let kernel = Kernel::general(Effects::READS | Effects::MAY_FAIL, move |args, _| {
        read(Table::open(&args[0])?, args)
    });
    kernel.pullback(|_, _| Ok(vec![]))
}

fn find(cx: &mut Context) -> Result<Value> {
    let [_, keys, default] = cx.inputs()?;
    let shape = match (cx.shape(keys).dims(), cx.shape(default).dims()) {
        (Some(keys), Some(value)) if value.is_empty() || value.len() < keys.len() => {
            keys.iter().chain(value).copied().collect()
        }
        _ => Shape::UNKNOWN,
    };
    reader(|table, args| Ok(vec![table.find(args[1].tensor()?, args[2].tensor()?)?.into()]))
        .shapes([shape])
        .single(cx)
}

fn size(cx: &mut Context) -> Result<Value> {
    let kernel = reader(|table, _| {
        Ok(vec![Tensor::scalar(table.read().as_ref().map_or(0, Entries::len) as i64).into()])
    });
    kernel.shapes([Shape::scalar()]).single(cx)
}

fn export(cx: &mut Context) -> Result<Values> {
    reader(|table, _| table.export()).emit(cx)
}

/// An op that calls `apply` with its table and its other inputs.
fn change(
    cx: &mut Context,
    apply: impl Fn(&Table, &[&Tensor]) -> Result<()> + Send + Sync + 'static,
) -> Result<Values> {
    let kernel = Kernel::general(Effects::WRITES | Effects::MAY_FAIL, move |args, _| {
        let tensors = args[1..].iter().map(Datum::tensor).collect::<Result<Vec<_>>>()?;
        apply(Table::open(&args[0])?, &tensors).map(|()| vec![])
    });
    kernel.emit(cx)
}

/// Which part of each line of a vocabulary file makes keys and values.
struct TextFile {
    columns: [i64; 2],
    delimiter: u8,
    lines: Option<usize>,
    offset: i64,
}

impl TextFile {
    const WHOLE_LINE: i64 = -2;
    const LINE_NUMBER: i64 = -1;

    fn column(&self, lines: &[&[u8]], column: i64, dtype: DType) -> Result<Tensor> {
        if column == Self::LINE_NUMBER {
            return Ok(Tensor::vector(
                (0..lines.len() as i64).map(|line| line + self.offset).collect(),
            ));
        }
        let field = |(number, line): (usize, &&[u8])| {
            let mut fields =
                line.split(|&byte| column != Self::WHOLE_LINE && byte == self.delimiter);
            fields
                .nth(column.max(0) as usize)
                .map(<[u8]>::to_vec)
                .ok_or_else(|| err!("line {} has no column {column}", number + 1))
        };
        let texts = Tensor::vector(lines.iter().enumerate().map(field).collect::<Result<_>>()?);
        if dtype == DType::String { Ok(texts) } else { parse_numbers(&texts, dtype) }
    }

    fn fill(&self, table: &Table, mut text: Bytes) -> Result<()> {
        text.retain(|&byte| byte != b'\r');
        let lines = text
            .split_inclusive(|&byte| byte == b'\n')
            .map(|line| line.strip_suffix(b"\n").unwrap_or(line));
        let lines: Vec<_> = lines.take(self.lines.unwrap_or(usize::MAX)).collect();
        ensure!(
            self.lines.is_none_or(|n| n == lines.len()),
            "there are only {} lines",
            lines.len()
        );
        if let Some(blank) = lines.iter().position(|line| line.is_empty()) {
            bail!("line {} is empty", blank + 1);
        }
        let keys = self.column(&lines, self.columns[0], table.schema.key)?;
        table.import(&keys, &self.column(&lines, self.columns[1], table.schema.value)?)
    }
}

/// A table that is already filled stays as it is.
fn from_text_file(cx: &mut Context) -> Result<Values> {
    let &[delimiter] = cx.attr::<&[u8]>("delimiter")? else {
        bail!("a delimiter must be one byte")
    };
    let file = TextFile {
        columns: [cx.attr("key_index")?, cx.attr("value_index")?],
        delimiter,
        lines: cx.attr::<i64>("vocab_size")?.try_into().ok(),
        offset: cx.attr("offset")?,
    };
    let files = cx.files();
    change(cx, move |table, args| {
        if table.read().is_some() {
            return Ok(());
        }
        let path = String::from_utf8_lossy(&args[0].item::<Bytes>()?).into_owned();
        let text = files.read(path.as_ref())?;
        file.fill(table, text).map_err(|error| error.about(&path))
    })
}

/// Runs `f` with a test of whether a table from strings to ids has an id for a string.
pub(super) fn with_vocabulary<T>(
    handle: &Datum,
    f: impl FnOnce(&dyn Fn(&[u8]) -> bool) -> Result<T>,
) -> Result<T> {
    let table = Table::open(handle)?;
    let (Schema { key, value, .. }, entries) = (&table.schema, table.read());
    ensure!([*key, *value] == [DType::String, DType::I64], "a vocabulary maps strings to int64");
    let Some(entries) = &*entries else {
        bail!(FailedPrecondition, "the table is not initialized")
    };
    let is_id = |cell: &Bytes| *cell != (-1i64).to_ne_bytes();
    f(&|word| entries.get(word).is_some_and(|row| row.iter().all(is_id)))
}

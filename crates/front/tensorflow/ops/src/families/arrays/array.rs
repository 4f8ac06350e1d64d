//! A TensorArray, with TensorFlow's rules on writing once, reading once and adding gradients.

use anabranch_ir::{Datum, List, Prim};
use anabranch_tensor::{DType, Result, Shape, Tensor, bail, ensure, err, memory};

use crate::families::lists::{batched, join, rows, stacked};
use crate::kernel::evaluate;

#[derive(Clone)]
pub(super) struct Settings {
    pub dtype: DType,
    pub element_shape: Shape,
    pub grows: bool,
    /// Whether an element can be read only once.
    pub clears: bool,
    /// Whether the first write fixes the shape of all elements.
    pub identical: bool,
}

#[derive(Clone, Default)]
struct Slot {
    value: Option<Tensor>,
    /// The shape of what was written here, or in the array of which this holds the gradient.
    shape: Option<Shape>,
    was_read: bool,
}

pub(super) struct Array {
    settings: Settings,
    slots: Vec<Slot>,
    is_gradient: bool,
    /// How many elements the last unpack or split wrote, which is how many its gradient joins.
    marked: usize,
    has_added: bool,
    /// A handle for each call of `tf.gradients`.
    gradients: Vec<(Vec<u8>, Datum)>,
}

impl Array {
    pub fn new(settings: Settings, len: usize) -> Result<Self> {
        let slots = memory::filled(Slot::default(), len)?;
        Ok(Self {
            settings,
            slots,
            is_gradient: false,
            marked: 0,
            has_added: false,
            gradients: vec![],
        })
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn check_dtype(&self, dtype: DType) -> Result<()> {
        ensure!(
            dtype == self.settings.dtype,
            "the TensorArray holds {}, not {dtype}",
            self.settings.dtype
        );
        Ok(())
    }

    /// The array that sums the gradients of this one's elements, each with `leading` axes before it.
    pub fn gradient(
        &mut self,
        source: &[u8],
        leading: &Shape,
        share: fn(Self) -> Datum,
    ) -> Result<Datum> {
        self.settings.grows = false;
        ensure!(
            !self.has_added,
            "a TensorArray with an element that was written twice has no gradient"
        );
        if let Some((_, known)) = self.gradients.iter().find(|(name, _)| name == source) {
            return Ok(known.clone());
        }
        let extend = |shape: &Shape| match leading.dims().zip(shape.dims()) {
            Some((first, rest)) => first.iter().chain(rest).copied().collect(),
            None => Shape::UNKNOWN,
        };
        let element_shape = extend(&self.settings.element_shape);
        let mut gradient = Self::new(
            Settings { element_shape, clears: true, ..self.settings.clone() },
            self.len(),
        )?;
        (gradient.is_gradient, gradient.marked) = (true, self.marked);
        for (slot, ours) in gradient.slots.iter_mut().zip(&self.slots) {
            slot.shape = ours.shape.as_ref().map(extend);
        }
        let handle = share(gradient);
        self.gradients.push((source.into(), handle.clone()));
        Ok(handle)
    }

    fn position(&mut self, index: i64, may_grow: bool) -> Result<usize> {
        let len = self.len();
        let position = usize::try_from(index).ok().filter(|&position| may_grow || position < len);
        let position = position
            .ok_or_else(|| err!("index {index} is out of range for a TensorArray of {len}"))?;
        memory::ensure_slots::<Slot>(position + 1)?;
        self.slots.extend(memory::filled(Slot::default(), (position + 1).saturating_sub(len))?);
        Ok(position)
    }

    pub fn write(&mut self, index: i64, value: Tensor) -> Result<()> {
        let position = self.position(index, self.settings.grows)?;
        self.check_dtype(value.dtype())?;
        let (promised, shape) = (&mut self.settings.element_shape, value.shape());
        ensure!(
            promised.admits(value.dims()),
            "an element of shape {shape} does not fit a TensorArray of {promised}"
        );
        if self.settings.identical {
            promised.clone_from(&shape);
        }
        let slot = &mut self.slots[position];
        ensure!(
            !slot.was_read,
            "element {index} of the TensorArray cannot be written after it has been read"
        );
        if let Some(earlier) = &slot.shape {
            ensure!(
                self.is_gradient,
                "element {index} of the TensorArray has already been written"
            );
            ensure!(
                earlier.admits(value.dims()),
                "cannot add shape {shape} to element {index}, of shape {earlier}"
            );
            self.has_added = true;
        }
        slot.shape = Some(shape);
        slot.value = Some(match slot.value.take() {
            Some(sum) => evaluate(&Prim::Accumulate, &[sum, value])?,
            None => value.detached()?,
        });
        Ok(())
    }

    pub fn read(&mut self, index: i64) -> Result<Tensor> {
        let position = self.position(index, self.is_gradient)?;
        let (slot, Settings { dtype, element_shape, clears, .. }) =
            (&mut self.slots[position], &self.settings);
        ensure!(
            !(slot.was_read && *clears),
            "element {index} of the TensorArray was cleared when it was first read"
        );
        let value = match (&slot.value, slot.shape.as_ref().unwrap_or(element_shape).to_fixed()) {
            (Some(value), _) => value.clone(),
            (None, Some(dims)) => Tensor::zeros(*dtype, &dims)?,
            (None, None) => bail!(
                "element {index} of the TensorArray is unwritten, and its shape {element_shape} is not fully defined"
            ),
        };
        slot.was_read = true;
        slot.value.take_if(|_| *clears);
        Ok(value)
    }

    fn read_many(&mut self, indices: Option<Vec<i64>>) -> Result<Vec<Tensor>> {
        let all = if self.is_gradient { self.marked } else { self.len() };
        indices
            .unwrap_or_else(|| (0..all as i64).collect())
            .into_iter()
            .map(|index| self.read(index))
            .collect()
    }

    /// The elements at `indices`, or else all of them, as one tensor.
    pub fn gather(&mut self, indices: Option<Vec<i64>>, shape: &Shape) -> Result<Tensor> {
        let ours = &self.settings.element_shape;
        let differ = || err!("elements of shape {shape} do not fit a TensorArray of {ours}");
        self.settings.element_shape = ours.meet(shape).ok_or_else(differ)?;
        let items = self.read_many(indices)?;
        if items.is_empty() { self.nothing(shape) } else { stacked(&items) }
    }

    pub fn concat(&mut self, row: &Shape) -> Result<(Tensor, Vec<i64>)> {
        let items: Vec<_> =
            self.read_many(None)?.into_iter().map(|item| Some(item.into())).collect();
        if items.is_empty() {
            return Ok((self.nothing(row)?, vec![]));
        }
        join(&List { items, ..List::default() }, self.settings.dtype, &batched(row), &[])
    }

    /// A tensor of no rows.
    fn nothing(&self, row: &Shape) -> Result<Tensor> {
        let unknown = || {
            err!(
                Unimplemented,
                "the TensorArray is empty, and its element shape {row} is not fully defined"
            )
        };
        Tensor::zeros(
            self.settings.dtype,
            &[&[0], &row.to_fixed().ok_or_else(unknown)?[..]].concat(),
        )
    }

    /// Writes the rows of `x` at `indices`, or else as all the elements.
    pub fn scatter(&mut self, indices: Option<Vec<i64>>, x: &Tensor) -> Result<()> {
        self.check_dtype(x.dtype())?;
        let rows = rows(x)?;
        let Some(indices) = indices else { return self.fill(rows) };
        ensure!(
            indices.len() == rows.len(),
            "there are {} indices for {} rows",
            indices.len(),
            rows.len()
        );
        indices.into_iter().zip(rows).try_for_each(|(index, row)| self.write(index, row))
    }

    /// Writes every element.
    pub fn fill(&mut self, items: Vec<Tensor>) -> Result<()> {
        let (len, given) = (self.len(), items.len());
        ensure!(
            len == given || (self.settings.grows && len < given),
            "{given} elements do not fill a TensorArray of {len}"
        );
        if !self.is_gradient {
            self.marked = given;
        }
        (0..).zip(items).try_for_each(|(index, item)| self.write(index, item))
    }
}

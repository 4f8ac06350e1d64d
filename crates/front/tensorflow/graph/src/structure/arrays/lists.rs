//! Each array or stack op as list ops. The op's own node stays, as an Identity of the new values.

use anabranch_tensor::{Result, Shape, Tensor, err};

use super::Access;
use super::sites::{ArraySite, Sites};
use crate::structure::Client;
use crate::structure::program::{Need, Program, RegionId, typed};
use crate::{Attr, DataType, Node, NodeId, Port};

/// A number of elements, as far as the graph shows it.
#[derive(Clone, Copy, PartialEq)]
enum Count {
    Known(i64),
    Of(Port),
}

/// Appends nodes to a region on behalf of one op.
pub(super) struct Writer<'p, 'l> {
    program: &'p mut Program<'l>,
    op: NodeId,
    region: RegionId,
    controls: Vec<NodeId>,
}

impl<'p, 'l> Writer<'p, 'l> {
    pub fn new(program: &'p mut Program<'l>, op: NodeId, region: RegionId) -> Self {
        Self { program, op, region, controls: vec![] }
    }

    /// Translates an op that makes an array or stack, and gives its list.
    pub fn create(
        &mut self,
        access: Access,
        site: &ArraySite,
        history: Option<Port>,
    ) -> Result<Port> {
        let node = self.program[self.op].node.clone();
        self.controls = node.controls.clone();
        let list = match (access, node.inputs.first().copied()) {
            (Access::NewStack, size) => {
                let size =
                    size.filter(|&size| self.program.integer(size).is_none_or(|size| size >= 0));
                let bound = size.or_else(|| Some(self.constant(Tensor::scalar(site.most_pushes?))));
                self.empty(element_type(site), &Shape::UNKNOWN, bound)
            }
            (_, size) => {
                let inputs =
                    [self.shape(&site.element_shape), size.ok_or_else(|| err!("it has no size"))?];
                let list = self.shaped("TensorListReserve", &inputs, site.dtype);
                self.program[list.node].need = Need::Always;
                list
            }
        };
        let handle = match history {
            Some(history) => self.length(history),
            None => self.constant(Tensor::scalar(0)),
        };
        let mut outputs = vec![(handle, DataType::I32)];
        if node.op == "TensorArrayV3" {
            outputs.push((self.constant(Tensor::scalar(0f32)), DataType::F32));
        }
        self.replace(&outputs);
        Ok(list)
    }

    /// Translates any other op, and gives the list after it.
    pub fn access(
        &mut self,
        access: Access,
        sites: &Sites,
        index: usize,
        list: Port,
        client: Client,
    ) -> Result<Port> {
        let (site, node) = (&sites.sites[index], self.program[self.op].node.clone());
        let (inputs, dtype) = (&node.inputs[..], element_type(site));
        let flow = (inputs[inputs.len() - 1], DataType::F32);
        self.controls = node.controls.clone();
        if client == Client::TensorFlow && node.op.starts_with("TensorArray") {
            // Effects that are ordered through the flow must still run, and first.
            self.controls.extend([inputs[0].node, flow.0.node]);
        }
        let (mut after, mut outputs) = (list, vec![flow]);
        match access {
            Access::Write => after = self.write(site, list, inputs[1], inputs[2]),
            Access::Scatter => after = self.scatter(sites, site, list, Some(inputs[1]), inputs[2]),
            Access::Unpack => after = self.scatter(sites, site, list, None, inputs[1]),
            Access::Split => after = self.split(site, list, inputs[1], inputs[2]),
            Access::Read => {
                let shape = self.shape(&site.element_shape);
                outputs = vec![(self.get(list, inputs[1], shape, dtype), dtype)];
            }
            Access::Gather | Access::Pack => {
                let shape = node.get::<Shape>("element_shape")?;
                let shape = shape.meet(&site.element_shape).unwrap_or(shape);
                let indices = (access == Access::Gather).then_some(inputs[1]);
                outputs = vec![(self.gather(sites, site, list, indices, &shape), dtype)];
            }
            Access::Concat => {
                let rest = node.get::<Shape>("element_shape_except0")?;
                let shape = rest.dims().map(|dims| [None].iter().chain(dims).copied().collect());
                let inputs = [
                    list,
                    self.shape(&shape.unwrap_or_default()),
                    self.constant(Tensor::vector(vec![0i64; 0])),
                ];
                let concat = self.shaped("TensorListConcatV2", &inputs, dtype);
                outputs = vec![(concat, dtype), (concat.node.out(1), DataType::I64)];
            }
            Access::Size => outputs = vec![(self.length(list), DataType::I32)],
            Access::Grad if node.op.ends_with("V3") => {
                outputs.insert(0, (inputs[0], DataType::I32))
            }
            Access::Grad => outputs = vec![(inputs[0], DataType::I32)],
            Access::Push => {
                (after, outputs) = (self.push(list, inputs[1], dtype), vec![(inputs[1], dtype)])
            }
            Access::Pop => {
                let inputs = [list, self.shape(&Shape::UNKNOWN)];
                after = self.list_op("TensorListPopBack", &inputs, dtype);
                outputs = vec![(after.node.out(1), dtype)];
            }
            Access::Close | Access::NewArray | Access::NewStack => outputs.clear(),
        }
        self.replace(&outputs);
        match access {
            // Gradient loops pop flows that lists have no use for, and order the pops by control edges.
            Access::Pop => self.program[self.op].need = Need::IfRead,
            Access::Push | Access::Grad | Access::Size | Access::Close => {}
            _ if access.writes() => self.wait_for(after),
            _ => self.program[outputs[0].0.node].need = Need::Always,
        }
        Ok(after)
    }

    /// Makes a node that was added run, and before the op's own.
    pub fn wait_for(&mut self, added: Port) {
        self.program[added.node].need = Need::Always;
        self.program[self.op].node.controls.push(added.node);
    }

    /// Makes the op's node an Identity of these values.
    fn replace(&mut self, outputs: &[(Port, DataType)]) {
        let (inputs, types): (Vec<_>, Vec<_>) = outputs.iter().copied().unzip();
        let item = &mut self.program[self.op];
        let node = match types[..] {
            [] => Node::new(&item.node.name, "NoOp", []),
            [ty] => typed(&item.node.name, "Identity", inputs, ty),
            _ => Node::new(&item.node.name, "IdentityN", inputs).with("T", Attr::list(types)),
        };
        item.node =
            Node { device: item.node.device.clone(), controls: item.node.controls.clone(), ..node };
        item.need = Need::IfUsed;
    }

    fn write(&mut self, site: &ArraySite, list: Port, index: Port, mut value: Port) -> Port {
        if site.parent.is_some() && !self.is_zeros(list) {
            let shape = self.typed("Shape", &[value], site.dtype);
            let old = self.get(list, index, shape, site.dtype);
            value = self.sum(old, value, site.dtype);
        }
        let list = self.list_op("TensorListSetItem", &[list, index, value], site.dtype);
        if site.parent.is_none() && site.size.is_none() {
            self.program[list.node].node.attrs.set("resize_if_index_out_of_bounds", true);
        }
        list
    }

    /// Writes the rows of `value` at `indices`, or else from the start.
    fn scatter(
        &mut self,
        sites: &Sites,
        site: &ArraySite,
        list: Port,
        indices: Option<Port>,
        mut value: Port,
    ) -> Port {
        let (dtype, count) = (site.dtype, indices.and_then(|indices| self.counts_up_to(indices)));
        let is_in_order = indices.is_none() || count.is_some();
        let is_whole = count.is_some() && count == self.fixed_size(sites, site);
        let is_new = self.is_zeros(list) || self.program[list.node].node.op == "TensorListReserve";
        // An array that is filled once and then only read has no use for a size of its own.
        if is_new && is_in_order && (is_whole || site.is_input) {
            self.release(indices);
            let inputs = [value, self.shape(&site.element_shape)];
            return self.shaped("TensorListFromTensor", &inputs, dtype);
        }
        let (zero, one) = (self.constant(Tensor::scalar(0)), self.constant(Tensor::scalar(1)));
        let shape = self.typed("Shape", &[value], dtype);
        let indices = indices.unwrap_or_else(|| {
            let rows = self.take(shape, zero, zero, DataType::I32);
            self.add(Node::new("", "Range", [zero, rows, one]))
        });
        if site.parent.is_some() && !is_in_order {
            // A gradient's rows add up when an index is repeated.
            let inputs = [value, indices, self.length(list)];
            let sums = self.add(
                typed("", "UnsortedSegmentSum", inputs, dtype).with("Tindices", DataType::I32),
            );
            value = self.take(sums, indices, zero, dtype);
        }
        if site.parent.is_some() && !is_new {
            let inputs = [
                shape,
                self.constant(Tensor::vector(vec![1])),
                self.constant(Tensor::vector(vec![-1])),
            ];
            let row_shape =
                self.add(typed("", "Slice", inputs, DataType::I32).with("Index", DataType::I32));
            let old = self.list_op("TensorListGather", &[list, indices, row_shape], dtype);
            value = self.sum(old, value, dtype);
        }
        self.list_op("TensorListScatterIntoExistingList", &[list, value, indices], dtype)
    }

    fn split(&mut self, site: &ArraySite, list: Port, value: Port, lengths: Port) -> Port {
        let inputs = [value, self.shape(&Shape::UNKNOWN), lengths];
        let pieces = self.shaped("TensorListSplit", &inputs, site.dtype);
        if site.parent.is_none() || self.is_zeros(list) {
            return pieces;
        }
        self.sum(list, pieces, DataType::VARIANT)
    }

    fn sum(&mut self, x: Port, y: Port, dtype: DataType) -> Port {
        match dtype {
            DataType::VARIANT => self.add(typed("", "AddN", [x, y], dtype).with("N", 2)),
            _ => self.typed("AddV2", &[x, y], dtype),
        }
    }

    fn gather(
        &mut self,
        sites: &Sites,
        site: &ArraySite,
        list: Port,
        indices: Option<Port>,
        shape: &Shape,
    ) -> Port {
        let (shape, count) =
            (self.shape(shape), indices.and_then(|indices| self.counts_up_to(indices)));
        let is_length = |port: Port| {
            let node = &self.program[port.node].node;
            node.op == "TensorListLength" && node.inputs == [list]
        };
        let is_whole = count.is_some_and(|count| {
            Some(count) == self.fixed_size(sites, site)
                || matches!(count, Count::Of(port) if is_length(port))
        });
        if let (Some(indices), false) = (indices, is_whole) {
            return self.list_op("TensorListGather", &[list, indices, shape], site.dtype);
        }
        self.release(indices);
        let stacked = self.list_op("TensorListStack", &[list, shape], site.dtype);
        if let Some(Count::Known(rows)) = count {
            self.program[stacked.node].node.attrs.set("num_elements", rows);
        }
        stacked
    }

    /// The size of an array that cannot grow.
    fn fixed_size(&self, sites: &Sites, site: &ArraySite) -> Option<Count> {
        match site.parent {
            Some(parent) => {
                self.fixed_size(sites, &sites.sites[parent]).filter(|_| site.pops.is_empty())
            }
            None => site.size.map(|size| self.count(size)),
        }
    }

    /// `n`, if the indices are `0..n`.
    fn counts_up_to(&self, indices: Port) -> Option<Count> {
        let indices = self.program.source(indices);
        if let Some(values) = self.program.constant(indices) {
            let values = values.to_i64s().ok().filter(|_| values.rank() == 1)?;
            let len = values.len() as i64;
            return values.into_iter().eq(0..len).then_some(Count::Known(len));
        }
        let node = &self.program[indices.node].node;
        let ("Range", &[start, limit, step]) = (&*node.op, &node.inputs[..]) else { return None };
        (self.count(start) == Count::Known(0) && self.count(step) == Count::Known(1))
            .then(|| self.count(limit))
    }

    fn count(&self, port: Port) -> Count {
        let known = self.program.integer(port).map(|value| Count::Known(value.into()));
        known.unwrap_or(Count::Of(self.program.source(port)))
    }

    /// Lets indices that are no longer read go.
    fn release(&mut self, indices: Option<Port>) {
        if let Some(indices) = indices.map(|indices| self.program.source(indices)) {
            self.program[indices.node].need = Need::IfUsed;
        }
    }

    fn is_zeros(&self, list: Port) -> bool {
        self.program[list.node].node.op == "ZerosLike"
    }

    pub fn zeros_like(&mut self, list: Port) -> Port {
        self.typed("ZerosLike", &[list], DataType::VARIANT)
    }

    pub fn empty(&mut self, dtype: DataType, shape: &Shape, bound: Option<Port>) -> Port {
        let inputs =
            [self.shape(shape), bound.unwrap_or_else(|| self.constant(Tensor::scalar(-1)))];
        self.shaped("EmptyTensorList", &inputs, dtype)
    }

    pub fn push(&mut self, list: Port, value: Port, dtype: DataType) -> Port {
        self.list_op("TensorListPushBack", &[list, value], dtype)
    }

    pub fn get(&mut self, list: Port, index: Port, shape: Port, dtype: DataType) -> Port {
        self.list_op("TensorListGetItem", &[list, index, shape], dtype)
    }

    pub fn length(&mut self, list: Port) -> Port {
        self.add(Node::new("", "TensorListLength", [list]))
    }

    /// A shape as list ops take it.
    pub fn shape(&mut self, shape: &Shape) -> Port {
        let dim = |dim: &Option<usize>| dim.and_then(|dim| i32::try_from(dim).ok()).unwrap_or(-1);
        self.constant(
            shape
                .dims()
                .map_or(Tensor::scalar(-1), |dims| Tensor::vector(dims.iter().map(dim).collect())),
        )
    }

    pub fn constant(&mut self, value: Tensor) -> Port {
        self.add(Node::constant("", value))
    }

    pub fn typed(&mut self, op: &str, inputs: &[Port], ty: DataType) -> Port {
        self.add(typed("", op, inputs, ty))
    }

    fn take(&mut self, from: Port, indices: Port, axis: Port, dtype: DataType) -> Port {
        let node = Node::new("", "GatherV2", [from, indices, axis]).with("Tparams", dtype);
        self.add(node.with("Tindices", DataType::I32).with("Taxis", DataType::I32))
    }

    pub fn list_op(&mut self, op: &str, inputs: &[Port], dtype: DataType) -> Port {
        self.add(Node::new("", op, inputs).with("element_dtype", dtype))
    }

    pub fn shaped(&mut self, op: &str, inputs: &[Port], dtype: DataType) -> Port {
        self.add(
            Node::new("", op, inputs)
                .with("element_dtype", dtype)
                .with("shape_type", DataType::I32),
        )
    }

    pub fn add(&mut self, node: Node) -> Port {
        let like = &self.program[self.op].node;
        let controls = if node.inputs.is_empty() { vec![] } else { self.controls.clone() };
        let node = Node {
            name: format!("{}/{}", like.name, node.op),
            device: like.device.clone(),
            controls,
            ..node
        };
        let id = self.program.append(node, self.region);
        self.program[id].need = Need::IfUsed;
        id.out(0)
    }
}

/// A stack of handles holds the integers that they become.
fn element_type(site: &ArraySite) -> DataType {
    if site.holds.is_some() { DataType::I32 } else { site.dtype }
}

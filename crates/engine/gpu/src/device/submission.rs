//! The dispatches that have been recorded and not yet handed to the driver.

use anabranch_tensor::Result;

use super::Gpu;
use super::buffers::{ARGUMENTS, Buffers, GRID_WORDS, OPEN_GATES};
use super::heap::Address;
use super::shader::IMMEDIATE_WORDS;

/// The device works on one submission while the host records the next. An idle device gets a small
/// one first, and each that follows is twice as large, since submitting has a cost of its own.
const MIN_DISPATCHES: usize = 16;
const MAX_DOUBLINGS: usize = 3;

#[derive(Default)]
pub(super) struct Submission {
    commands: Vec<Command>,
    switches: Vec<Switch>,
    arguments: Vec<u32>,
    doublings: usize,
}

enum Command {
    Dispatch {
        pipeline: wgpu::ComputePipeline,
        segments: usize,
        immediates: [u32; IMMEDIATE_WORDS],
        grid: Grid,
    },
    Switch(usize),
}

enum Grid {
    Direct([u32; 3]),
    /// A switch, and a position among its grids.
    Switched(usize, usize),
}

/// A dispatch that writes the grids of the dispatches behind one gate: as they are, or as zeros.
struct Switch {
    depth: usize,
    /// Decides whether the gate is open, unless an earlier submission has.
    test: Option<Test>,
    grids: Vec<[u32; 3]>,
}

/// Holds if the word at `at` is from `low` to `high`.
#[derive(Clone, Copy)]
pub(super) struct Test {
    pub at: usize,
    pub low: u32,
    pub high: u32,
}

fn switch_source() -> String {
    format!(
        "struct Switch {{ depth: u32, tests: u32, at: u32, low: u32, high: u32, source: u32, first: u32, words: u32 }}
var<immediate> s: Switch;
@group(0) @binding(0) var<storage, read_write> heap: array<u32>;
@group(0) @binding(1) var<storage, read_write> grids: array<u32>;
@compute @workgroup_size(1) fn main() {{
    var open = heap[{OPEN_GATES}];
    if s.tests != 0u && open >= s.depth {{
        let word = heap[s.at];
        open = s.depth + u32(s.low <= word && word <= s.high);
        heap[{OPEN_GATES}] = open;
    }}
    for (var i = 0u; i < s.words; i++) {{
        grids[s.first + i] = select(0u, heap[s.source + i], open > s.depth);
    }}
}}
"
    )
}

impl Submission {
    /// Room for the arguments of one submission, besides its grids.
    pub const ROOM: usize = ARGUMENTS.end - ARGUMENTS.start - GRID_WORDS;

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    /// Whether one more dispatch fits, with this many words of arguments.
    pub fn has_room(&self, words: usize) -> bool {
        self.commands.len() < MIN_DISPATCHES << self.doublings
            && self.arguments.len() + words <= Self::ROOM
    }

    pub fn start_small(&mut self) {
        self.doublings = 0;
    }

    /// Where these words will be while this submission runs.
    pub fn stage(&mut self, words: impl IntoIterator<Item = u32>) -> Address {
        self.arguments.resize(self.arguments.len().next_multiple_of(4), 0);
        let word = ARGUMENTS.start + self.arguments.len();
        self.arguments.extend(words);
        Address { segment: 0, word }
    }

    /// Adds the switch of the gate that has `depth` others around it, and gives its number.
    pub fn switch(&mut self, depth: usize, test: Option<Test>) -> usize {
        self.commands.push(Command::Switch(self.switches.len()));
        self.switches.push(Switch { depth, test, grids: vec![] });
        self.switches.len() - 1
    }

    pub fn dispatch(
        &mut self,
        pipeline: wgpu::ComputePipeline,
        segments: usize,
        arguments: &[u32],
        grid: [u32; 3],
        switch: Option<usize>,
    ) {
        let (near, far) = arguments.split_at(arguments.len().min(IMMEDIATE_WORDS - 1));
        let mut immediates = [0; IMMEDIATE_WORDS];
        immediates[0] = self.stage(far.iter().copied()).word as u32;
        immediates[1..][..near.len()].copy_from_slice(near);
        let grid = switch.map_or(Grid::Direct(grid), |switch| {
            let grids = &mut self.switches[switch].grids;
            let known = grids.iter().position(|&known| known == grid);
            grids.extend(known.is_none().then_some(grid));
            Grid::Switched(switch, known.unwrap_or(grids.len() - 1))
        });
        self.commands.push(Command::Dispatch { pipeline, segments, immediates, grid });
    }

    /// Leaves an empty one to record in.
    pub fn take(&mut self) -> Self {
        let doublings = MAX_DOUBLINGS.min(self.doublings + usize::from(!self.is_empty()));
        std::mem::replace(self, Self { doublings, ..Self::default() })
    }

    pub fn submit(self, gpu: &Gpu, buffers: &Buffers) -> Result<()> {
        let submit = |encoder: wgpu::CommandEncoder| gpu.queue.submit([encoder.finish()]);
        gpu.checked(|| self.encode(gpu, buffers).map(submit))?.map(drop)
    }

    /// The encoder must be the next thing that is submitted for these buffers.
    pub fn encode(mut self, gpu: &Gpu, buffers: &Buffers) -> Result<wgpu::CommandEncoder> {
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        let switches = std::mem::take(&mut self.switches);
        let switching = switches.first().map(|_| gpu.pipeline(switch_source(), 2)).transpose()?;
        let mut firsts = vec![0];
        switches.iter().for_each(|it| firsts.push(firsts[firsts.len() - 1] + 3 * it.grids.len()));
        let grids = self.stage(switches.iter().flat_map(|it| it.grids.iter().flatten().copied()));
        if !self.arguments.is_empty() {
            let start = Address { segment: 0, word: ARGUMENTS.start };
            buffers.write(gpu, start, bytemuck::cast_slice(&self.arguments));
        }
        if self.is_empty() {
            return Ok(encoder);
        }
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for command in self.commands {
            match (command, &switching) {
                (Command::Dispatch { pipeline, segments, immediates, grid }, _) => {
                    pass.set_pipeline(&pipeline);
                    pass.set_bind_group(0, &buffers.groups[segments - 1], &[]);
                    pass.set_immediates(0, bytemuck::cast_slice(&immediates));
                    match grid {
                        Grid::Direct([x, y, z]) => pass.dispatch_workgroups(x, y, z),
                        Grid::Switched(switch, i) => {
                            let offset = 4 * (firsts[switch] + 3 * i) as u64;
                            pass.dispatch_workgroups_indirect(&buffers.grids, offset);
                        }
                    }
                }
                (Command::Switch(i), Some(pipeline)) => {
                    let Switch { depth, test, grids: own } = &switches[i];
                    let Test { at, low, high } = test.unwrap_or(Test { at: 0, low: 0, high: 0 });
                    let [depth, at, source, first, words] =
                        [*depth, at, grids.word + firsts[i], firsts[i], 3 * own.len()]
                            .map(|it| it as u32);
                    let fields =
                        [depth, test.is_some().into(), at, low, high, source, first, words];
                    pass.set_pipeline(pipeline);
                    pass.set_bind_group(0, buffers.switch_group.as_ref(), &[]);
                    pass.set_immediates(0, bytemuck::cast_slice(&fields));
                    pass.dispatch_workgroups(1, 1, 1);
                }
                (Command::Switch(_), None) => unreachable!("there are switches"),
            }
        }
        drop(pass);
        Ok(encoder)
    }
}

//! Register allocation: each virtual register gets one home for its whole life.
//!
//! Registers joined by moves are merged where their lives do not overlap. The most densely used
//! then choose first, and those that find no register free live in memory, where most instructions
//! can read them directly. A few registers are kept back for those that cannot.

use super::inst::{Class, FRAME_SPILLS, Function, Kind};
use super::liveness::{self, Spans};

/// `rax`, `rdx` and `r11`. Division needs the first two.
pub(super) const GENERAL_SCRATCH: [u8; 3] = [0, 2, 11];
/// The third is kept back only from functions that gather.
pub(super) const VECTOR_SCRATCH: [u8; 3] = [0, 1, 2];
/// `k0` comes last because it cannot mask a write.
pub(super) const MASK_SCRATCH: [u8; 2] = [1, 0];

/// `rcx`, `rbx`, `rsi`, `rdi`, `r8` to `r10`, and `r12` to `r15`.
const GENERAL_FREE: u32 = 0b1111_0111_1100_1010;
const MASK_FREE: u32 = 0b1111_1100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Home {
    Register(u8),
    Frame(i32),
    Pool(u32),
}

pub(super) struct Homes {
    /// By virtual register.
    pub of: Vec<Home>,
    /// For each call, the registers that are live across it and where in the frame they wait.
    pub saved: Vec<Vec<(Class, u8, i32)>>,
    pub frame_bytes: i32,
}

/// Virtual registers that share a home.
#[derive(Clone, Default)]
struct Bundle {
    spans: Spans,
    uses: f32,
    constant: Option<u32>,
}

pub(super) fn allocate(function: &Function) -> Homes {
    let (bundles, leaders) = bundle(function);
    let gathers = function.insts.iter().any(|it| matches!(it.kind, Kind::Gather { .. }));
    let vectors = if function.evex { u32::MAX } else { 0xFFFF };
    let free = [GENERAL_FREE, vectors & (u32::MAX << if gathers { 3 } else { 2 }), MASK_FREE];

    let density = |it: &Bundle| it.uses / it.spans.iter().map(|s| s.1 - s.0).sum::<u32>() as f32;
    let living = bundles.iter().enumerate().filter(|(_, it)| !it.spans.is_empty());
    let mut order: Vec<_> = living.map(|(number, it)| (density(it), number)).collect();
    order.sort_by(|a, b| b.0.total_cmp(&a.0));

    // For each class and point, the machine registers that are taken.
    let mut taken = [(); 3].map(|()| vec![0u32; 2 * function.insts.len()]);
    let mut homes = vec![Home::Frame(0); bundles.len()];
    let mut spilled = vec![];
    for (_, number) in order {
        let (bundle, class) = (&bundles[number], function.classes[number] as usize);
        let spans = || bundle.spans.iter().map(|&(start, end)| start as usize..end as usize);
        let busy = spans().flat_map(|span| &taken[class][span]).fold(0, |all, it| all | it);
        match (free[class] & !busy, bundle.constant) {
            (0, Some(offset)) => homes[number] = Home::Pool(offset),
            (0, None) => spilled.push(number),
            (choices, _) => {
                let register = choices.trailing_zeros();
                for span in spans() {
                    taken[class][span].iter_mut().for_each(|it| *it |= 1 << register);
                }
                homes[number] = Home::Register(register as u8);
            }
        }
    }

    // A slot is reused once its last span has ended.
    spilled.sort_by_key(|&number| bundles[number].spans[0]);
    let mut slot_ends: Vec<u32> = vec![];
    let slot_offset = |slot: usize| FRAME_SPILLS + (slot * function.vector_bytes()) as i32;
    for number in spilled {
        let spans = &bundles[number].spans;
        let slot = slot_ends.iter().position(|&end| end <= spans[0].0).unwrap_or_else(|| {
            slot_ends.push(0);
            slot_ends.len() - 1
        });
        slot_ends[slot] = spans[spans.len() - 1].1;
        homes[number] = Home::Frame(slot_offset(slot));
    }
    let of = (0..leaders.len()).map(|number| homes[leader(&leaders, number)]).collect();
    let save = |(position, _): (usize, _)| {
        let classes = [Class::General, Class::Vector, Class::Mask].into_iter();
        let all = classes.flat_map(|class| (0..32).map(move |register| (class, register)));
        let live = all.filter(|&(class, it)| taken[class as usize][2 * position] >> it & 1 == 1);
        live.zip(slot_ends.len()..)
            .map(|((class, it), slot)| (class, it, slot_offset(slot)))
            .collect()
    };
    let calls = function.insts.iter().enumerate().filter(|it| matches!(it.1.kind, Kind::Call(_)));
    let saved: Vec<Vec<_>> = calls.map(save).collect();
    let slots = slot_ends.len() + saved.iter().map(Vec::len).max().unwrap_or(0);
    Homes { of, saved, frame_bytes: slot_offset(slots.next_multiple_of(2)) }
}

/// Merges registers that are better off in one home, hottest instructions first. Gives the bundles,
/// and for each register another that is nearer to its bundle's leader.
fn bundle(function: &Function) -> (Vec<Bundle>, Vec<usize>) {
    let frequencies = liveness::frequencies(function);
    let spans = liveness::spans(function).into_iter();
    let mut bundles: Vec<_> = spans.map(|spans| Bundle { spans, ..Bundle::default() }).collect();
    let mut wishes = vec![];
    for (inst, &frequency) in function.insts.iter().zip(&frequencies) {
        inst.uses().chain(inst.result).for_each(|reg| bundles[reg.index()].uses += frequency);
        let Some(result) = inst.result else { continue };
        match inst.kind {
            Kind::Constant(offset) => bundles[result.index()].constant = Some(offset),
            Kind::Move => wishes.push((2.0 * frequency, inst)),
            Kind::Fma { .. } | Kind::Scalar(..) => wishes.push((frequency, inst)),
            _ => {}
        }
    }
    wishes.sort_by(|a, b| b.0.total_cmp(&a.0));

    let mut leaders: Vec<_> = (0..bundles.len()).collect();
    for (_, inst) in wishes {
        let Some(result) = inst.result.map(|it| leader(&leaders, it.index())) else { continue };
        let tied = if function.classes[result] == Class::Vector { 3 } else { 1 };
        let operands = inst.uses().take(tied).map(|it| leader(&leaders, it.index()));
        if operands.chain([result]).filter(|&it| it == result).count() > 1 {
            continue;
        }
        for operand in inst.uses().take(tied) {
            let operand = leader(&leaders, operand.index());
            // A constant must stay apart to keep the pool as its home.
            if bundles[operand].constant.is_none()
                && let Some(spans) =
                    liveness::union(&bundles[operand].spans, &bundles[result].spans)
            {
                let uses = std::mem::take(&mut bundles[result]).uses + bundles[operand].uses;
                bundles[operand] = Bundle { spans, uses, constant: None };
                leaders[result] = operand;
                break;
            }
        }
    }
    (bundles, leaders)
}

fn leader(leaders: &[usize], mut number: usize) -> usize {
    while leaders[number] != number {
        number = leaders[number];
    }
    number
}

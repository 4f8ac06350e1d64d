//! Branches and loops that a thread can leave when its fuel runs out, and come back to.
//!
//! Loops are numbered from 1, each before those inside it. While `resume` holds such a number, a
//! thread skips all straight code and enters only what encloses that loop. That takes it out of the
//! shader once it has saved its live variables and, in the next slice, back in. An innermost loop
//! pays for nothing but counting its fuel. There is no early `return`, which drivers compile slowly.

use anabranch_ir::{Case, Inst, Op, Region, Type, Value, While, deeper};
use anabranch_tensor::DType;

use super::writer::{Elements, Held, STATE, STATUS, Writer};
use crate::device::wgsl_type;
use crate::wgsl::{Name, emit, is_hoisted};

/// WGSL's blocks nest only 127 deep, and a region takes several.
const MAX_DEPTH: usize = 24;

fn count_loops(inst: &Inst) -> usize {
    let all = inst.op.regions().flat_map(Region::walk).chain([inst]);
    all.filter(|inst| matches!(inst.op, Op::While(_))).count()
}

pub fn has_loops(region: &Region) -> bool {
    region.walk().any(|inst| matches!(inst.op, Op::While(_)))
}

impl Writer<'_> {
    /// Starts a shader that has loops.
    pub fn prepare_to_resume(&mut self) {
        self.code.first("var resume = 0u;");
        self.code.first(format!(
            "if is_first == 0u {{ resume = load{STATE}(thread); if resume == 0u {{ return; }} }}"
        ));

        self.code.first("var fuel = budget;");
    }

    /// Ends any shader, by telling the host what became of the thread.
    pub fn report(&mut self) {
        if self.loops > 0 {
            emit!(self.code, "store{STATE}(thread, resume);");
            emit!(self.code, "if resume != 0u {{ store{STATUS}(1u, is_last); }}");
        }
        emit!(self.code, "if failed {{ store{STATUS}(0u, 1u); }}");
    }

    /// Writes a region and then, unless it always fails, calls `finish` with `outputs`.
    pub fn region(
        &mut self,
        region: &Region,
        outputs: &[Value],
        finish: impl FnOnce(&mut Self, Vec<Elements>),
    ) -> Option<()> {
        self.depth += 1;
        (self.depth <= MAX_DEPTH).then_some(())?;
        self.code.line(if has_loops(region) { "if resume == 0u {" } else { "{" });
        if self.insts(&region.insts, outputs)? {
            let outputs = self.tensors(outputs)?;
            finish(self, outputs);
        }
        self.code.line("}");
        self.depth -= 1;
        Some(())
    }

    /// Gives whether their end can be reached.
    fn insts(&mut self, insts: &[Inst], outputs: &[Value]) -> Option<bool> {
        for (position, inst) in insts.iter().enumerate() {
            self.spend(1)?;
            let outer = self.pending.len();
            match &inst.op {
                _ if self.is_deferred(inst) => continue,
                Op::Prim(prim, args) => self.prim(prim, args, inst.results.first().copied())?,
                Op::Fused(region) => match self.insts(&region.insts, &[])? {
                    true => {
                        let results = self.tensors(&region.results)?;
                        self.bind(&inst.results, &results);
                    }
                    false => return Some(false),
                },
                Op::Case(_) | Op::While(_) => {
                    self.pending.extend(insts[position + 1..].iter().flat_map(|it| it.op.uses()));
                    self.pending.extend(outputs);
                    deeper(|| self.control(inst))?;
                    self.pending.truncate(outer);
                }
                Op::Call(..) | Op::Derivative(_) | Op::CustomGradient(_) => return None,
            }
            if inst.results.iter().any(|&it| *self.program.ty(it) == Type::Never) {
                return Some(false);
            }
        }
        Some(true)
    }

    fn control(&mut self, inst: &Inst) -> Option<()> {
        let variables = |&result: &Value| match self.program.ty(result) {
            Type::Never => Some(vec![]),
            _ => self.variables_for(result),
        };
        let models =
            if let Op::While(repeat) = &inst.op { &repeat.body.params } else { &inst.results };
        let (results, loops) =
            (models.iter().map(variables).collect::<Option<Vec<_>>>()?, count_loops(inst));
        let last_loop = self.loops + loops;
        self.pending.extend(inst.op.regions().flat_map(|region| &region.captures));
        if let Op::While(repeat) = &inst.op {
            let inits = self.tensors(&repeat.inits)?;
            self.assign(&results, &inits);
        } else {
            self.pending.extend(inst.op.operands());
        }
        if loops > 0 {
            self.keep_pending()?;
            emit!(self.code, "}} if resume == 0u || resume - {}u < {loops}u {{", self.loops + 1);
        }
        match &inst.op {
            Op::Case(case) => self.case(case, &results)?,
            Op::While(repeat) => {
                self.repeat(repeat, &results, &repeat.body.results, |this, next| {
                    this.assign(&results, &next)
                })?
            }
            _ => return None,
        }
        if loops > 0 {
            self.code.line("} if resume == 0u {");
        }
        // Loops that follow a failure have not been written.
        self.loops = last_loop;
        self.bind(&inst.results, &results);
        Some(())
    }

    /// Moves what is still needed into variables, which outlive the block and can be saved.
    fn keep_pending(&mut self) -> Option<()> {
        for value in self.pending.clone() {
            let Some(mut held) = self.values.remove(&value) else { continue };
            let (names, dtype) = match &mut held {
                Held::Registers(names) => (&mut names[..], self.dtype(value)),
                Held::Memory(_, offset) => (std::slice::from_mut(offset), Some(DType::U32)),
            };
            for name in names {
                if !is_hoisted(name) && !self.variables.contains_key(name) {
                    let variable = self.variable(dtype?);
                    emit!(self.code, "{variable} = {name};");
                    *name = variable;
                }
            }
            self.values.insert(value, held);
        }
        Some(())
    }

    fn case(&mut self, case: &Case, results: &[Elements]) -> Option<()> {
        let selector = self.scalar(case.selector)?;
        emit!(self.code, "switch i32({selector}) {{");
        for (number, branch) in case.branches.iter().enumerate() {
            match number + 1 < case.branches.len() {
                true => emit!(self.code, "case {number} {{"),
                false => self.code.line("default {"),
            }
            self.region(branch, &branch.results, |this, values| this.assign(results, &values))?;
            self.code.line("}");
        }
        self.code.line("}");
        Some(())
    }

    /// A loop on `carries`, which have been set. Each trip ends by calling `advance` with `outputs`.
    pub fn repeat(
        &mut self,
        repeat: &While,
        carries: &[Elements],
        outputs: &[Value],
        advance: impl FnOnce(&mut Self, Vec<Elements>),
    ) -> Option<()> {
        let While { cond, body, .. } = repeat;
        self.bound_counters(repeat);
        self.loops += 1;
        let (number, more) = (self.loops, self.code.variable(DType::Bool));
        for params in [&cond.params, &body.params] {
            self.bind(params, carries);
            self.pending.extend(params);
        }
        let live = self.live_variables();
        emit!(self.code, "if resume == {number}u {{ resume = 0u; }}");
        self.code.line("loop {");
        self.region(cond, &cond.results, |this, values| {
            emit!(this.code, "{more} = {};", values[0][0])
        })?;
        // A thread may be on its way out of the condition, or past it on its way into the body.
        if has_loops(cond) {
            let (first, count) = (number + 1, self.loops - number);
            emit!(self.code, "if resume != 0u {{ {more} = resume - {first}u >= {count}u; }}");
        }
        emit!(self.code, "if {more} {{}} else {{ break; }}");
        self.region(body, outputs, advance)?;
        if has_loops(body) {
            self.code.line("if resume != 0u { break; }");
        }
        self.code.line("fuel -= 1u;");
        emit!(self.code, "if fuel == 0u {{ resume = {number}u; break; }} }}");
        self.suspend(number, &live);
        Some(())
    }

    fn live_variables(&self) -> Vec<Name> {
        let names =
            self.pending.iter().filter_map(|it| self.values.get(it)).flat_map(|held| match held {
                Held::Registers(names) => &names[..],
                Held::Memory(_, offset) => std::slice::from_ref(offset),
            });
        let mut live: Vec<_> =
            names.filter(|it| !is_hoisted(it)).chain(&self.trip).cloned().collect();
        live.sort_unstable();
        live.dedup();
        live
    }

    /// Writes how a thread leaves at loop `number` and, at the shader's start, how it comes back.
    fn suspend(&mut self, number: usize, live: &[Name]) {
        let (mut words, mut restore) = (1, String::new());
        emit!(self.code, "if resume == {number}u {{");
        for name in live {
            let dtype = self.variables[name];
            let [low, high] = [words, words + 1].map(|word| format!("{word}u * threads + thread"));
            let bits = if dtype.size() == 8 {
                emit!(self.code, "store{STATE}({low}, u32(bitcast<u64>({name})));");
                emit!(self.code, "store{STATE}({high}, u32(bitcast<u64>({name}) >> 32u));");
                format!("u64(load{STATE}({low})) | (u64(load{STATE}({high})) << 32u)")
            } else {
                let to_word = if dtype == DType::Bool { "u32" } else { "bitcast<u32>" };
                emit!(self.code, "store{STATE}({low}, {to_word}({name}));");
                format!("load{STATE}({low})")
            };
            restore += &match dtype {
                DType::Bool => format!("        {name} = {bits} != 0u;\n"),
                _ => format!("        {name} = bitcast<{}>({bits});\n", wgsl_type(dtype)),
            };
            words += dtype.size().div_ceil(4);
        }
        self.code.line("}");
        self.code.first(format!("if resume == {number}u {{\n{restore}    }}"));
        self.state_words = self.state_words.max(words);
    }
}

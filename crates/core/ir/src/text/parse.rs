//! Text to a verified program, instruction for instruction: nothing is folded or merged.

use anabranch_tensor::{Error, Result, ensure, err};
use rustc_hash::FxHashMap;

use super::cursor::Cursor;
use crate::{
    Builder, CustomGradient, Derivative, FunctionId, Host, Mode, Origin, Prim, Program, Region,
    Type, Value, Values, While, deeper, verify,
};

/// The program that `text` describes. Its last function is the entry.
pub fn parse(text: &str) -> Result<Program> {
    parse_with(text, |spelling| Err(err!("there is no kernel '{spelling}' here")))
}

/// Like [`parse`], with a way to find a kernel by its name and attrs.
pub fn parse_with(text: &str, kernels: fn(&str) -> Result<Host>) -> Result<Program> {
    let mut parser = Parser {
        kernels,
        cursor: Cursor { rest: text },
        b: Builder::new(None),
        functions: FxHashMap::default(),
        values: FxHashMap::default(),
    };
    let entry = parser.program(text).map_err(|error| {
        let line = text[..text.len() - parser.cursor.rest.len()].matches('\n').count() + 1;
        err!("line {line}: {}", error.message())
    })?;
    let program = parser.b.finish(entry).and_then(|program| verify(&program).map(|()| program));
    program.map_err(|error: Error| err!("{}", error.message()))
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    kernels: fn(&str) -> Result<Host>,
    b: Builder,
    functions: FxHashMap<String, FunctionId>,
    /// A name means the latest of its values that is in scope.
    values: FxHashMap<&'a str, Vec<Value>>,
}

/// The names being defined, each with its type if that is given.
type Names<'a> = Vec<(&'a str, Option<Type>)>;

struct Header<'a> {
    name: String,
    params: Names<'a>,
    results: Option<Vec<Type>>,
}

impl<'a> Parser<'a> {
    fn program(&mut self, text: &'a str) -> Result<FunctionId> {
        self.declare_functions(text)?;
        self.cursor.rest = text;
        let mut last = None;
        while self.cursor.sees("") && !self.cursor.rest.is_empty() {
            if self.cursor.eat("const ") {
                let name = self.cursor.expect("%").and_then(|()| self.cursor.word())?;
                self.cursor.expect("=")?;
                self.values.entry(name).or_default().push(self.b.constant(self.cursor.tensor()?));
                continue;
            }
            let Header { name, params, results } = self.header()?;
            let id = self.function(&name)?;
            let values = self.b.begin_function(&types(&params)?);
            let body = self.block(&params, &values)?;
            self.b.set_body(id, body, results)?;
            last = Some(id);
        }
        last.ok_or_else(|| err!("there is no function"))
    }

    /// A function starts a line, and may be called from above it.
    fn declare_functions(&mut self, text: &'a str) -> Result<()> {
        let mut start = 0;
        for line in text.split_inclusive('\n') {
            if line.trim_start().starts_with("func ") {
                self.cursor.rest = &text[start..];
                let Header { name, params, results } = self.header()?;
                let id = self.b.declare(&name, &types(&params)?, &results.unwrap_or_default());
                ensure!(
                    self.functions.insert(name.clone(), id).is_none(),
                    "'{name}' is defined twice"
                );
            }
            start += line.len();
        }
        Ok(())
    }

    fn header(&mut self) -> Result<Header<'a>> {
        self.cursor.expect("func ")?;
        let name = self.cursor.name()?;
        self.cursor.expect("(")?;
        let params = self.names(")")?;
        let results =
            self.cursor.eat("->").then(|| self.cursor.list(["(", ")"], Cursor::ty)).transpose()?;
        Ok(Header { name, params, results })
    }

    fn function(&self, name: &str) -> Result<FunctionId> {
        self.functions.get(name).copied().ok_or_else(|| err!("no line starts with 'func {name}'"))
    }

    fn names(&mut self, close: &str) -> Result<Names<'a>> {
        let mut names = vec![];
        while self.cursor.more(close, names.is_empty())? {
            self.cursor.expect("%")?;
            names.push((
                self.cursor.word()?,
                self.cursor.eat(":").then(|| self.cursor.ty()).transpose()?,
            ));
        }
        Ok(names)
    }

    fn bind(&mut self, names: &Names<'a>, values: &[Value]) -> Result<()> {
        ensure!(names.len() == values.len(), "{} names for {} values", names.len(), values.len());
        for ((name, ty), &value) in names.iter().zip(values) {
            self.values.entry(name).or_default().push(value);
            ty.iter().for_each(|ty| self.b.assume(value, ty.clone()));
        }
        Ok(())
    }

    /// The braces of the region that is open, which this closes.
    fn block(&mut self, names: &Names<'a>, params: &[Value]) -> Result<Region> {
        self.bind(names, params)?;
        self.cursor.expect("{")?;
        while !self.cursor.eat("yield") && !self.cursor.sees("}") {
            let names = if self.cursor.sees("%") { self.names("=")? } else { vec![] };
            let results = deeper(|| self.inst())?;
            self.bind(&names, &results)?;
        }
        let results = self.operands("}")?;
        Ok(self.b.close(&results))
    }

    /// Parameters whose types are left out take them from `like`.
    fn region(&mut self, like: &[Value]) -> Result<Region> {
        let mut names = if self.cursor.eat("|") { self.names("|")? } else { vec![] };
        for ((_, ty), &value) in names.iter_mut().zip(like) {
            ty.get_or_insert_with(|| self.b.ty(value).clone());
        }
        let params = self.b.open(&types(&names)?)?;
        let origin = self.b.origin().clone();
        let region = self.block(&names, &params);
        self.b.set_origin(origin);
        region
    }

    fn inst(&mut self) -> Result<Values> {
        match self.cursor.word()? {
            "case" => {
                let [selector] = self.groups()?;
                ensure!(selector.len() == 1, "a case takes one selector");
                let mut branches = vec![];
                while self.cursor.sees("{") {
                    branches.push(self.region(&[])?);
                }
                self.b.emit_case(selector[0], branches)
            }
            "while" => {
                let (checkpoints, [inits]) = (self.checkpoints()?, self.groups()?);
                let cond = self.region(&inits)?;
                let body = self.region(&cond.params)?;
                self.b.emit_while(While { inits, cond, body, checkpoints })
            }
            "call" => {
                let (name, [args]) = (self.cursor.name()?, self.groups()?);
                self.b.call(self.function(&name)?, &args)
            }
            name @ ("forward" | "reverse") => {
                let mode = if name == "forward" { Mode::Forward } else { Mode::Reverse };
                let (checkpoints, [of, wrt, seeds]) = (self.checkpoints()?, self.groups()?);
                self.b.derivative(Derivative { mode, of, wrt, seeds, checkpoints })
            }
            name @ ("custom_gradient" | "custom_gradient_once") => {
                let once = name.ends_with("once");
                let [outputs, inputs] = self.groups()?;
                let backward = self.region(&outputs)?;
                self.b.custom_gradient(CustomGradient { outputs, inputs, backward, once })
            }
            "fused" => {
                let [] = self.groups()?;
                let region = self.region(&[])?;
                Ok(self.b.fused(region))
            }
            name => {
                let (prim, [args]) = (self.prim(name)?, self.groups()?);
                self.b.emit(prim, &args)
            }
        }
    }

    fn prim(&mut self, name: &str) -> Result<Prim> {
        if name != "kernel" {
            return self.cursor.prim(name);
        }
        self.cursor.expect("<")?;
        let (spelling, rest) =
            self.cursor.rest.split_once('>').ok_or_else(|| err!("expected '>'"))?;
        let kernel = (self.kernels)(spelling)?;
        self.cursor.rest = rest;
        Ok(Prim::Host(kernel))
    }

    fn checkpoints(&mut self) -> Result<Option<usize>> {
        if !self.cursor.eat("<checkpoints=") {
            return Ok(None);
        }
        let limit = self.cursor.number()?;
        self.cursor.expect(">").map(|()| Some(limit))
    }

    /// An instruction's groups of operands, and the origin after them.
    fn groups<const N: usize>(&mut self) -> Result<[Values; N]> {
        let mut groups = std::array::from_fn(|_| Values::new());
        for group in &mut groups {
            self.cursor.expect("(")?;
            *group = self.operands(")")?;
        }
        let name = self.cursor.eat("@").then(|| self.cursor.name()).transpose()?;
        self.b.set_origin(
            name.map(|name| Origin::new(name, "", &Origin::default())).unwrap_or_default(),
        );
        Ok(groups)
    }

    fn operands(&mut self, close: &str) -> Result<Values> {
        let mut operands = Values::new();
        while self.cursor.more(close, operands.is_empty())? {
            operands.push(if self.cursor.eat("%") {
                let name = self.cursor.word()?;
                let values = self.values.entry(name).or_default();
                while values.pop_if(|value| !self.b.in_scope(*value)).is_some() {}
                *values.last().ok_or_else(|| err!("%{name} is not defined here"))?
            } else {
                self.b.constant(self.cursor.tensor()?)
            });
        }
        Ok(operands)
    }
}

fn types(names: &Names) -> Result<Vec<Type>> {
    names.iter().map(|(name, ty)| ty.clone().ok_or_else(|| err!("%{name} needs a type"))).collect()
}

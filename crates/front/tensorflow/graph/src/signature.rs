//! What an op or a function takes and gives.

use anabranch_tensor::{Result, bail, ensure, err};

use crate::{Attr, Attrs, DataType, FromAttr};

/// An `OpDef`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<ArgDef>,
    pub outputs: Vec<ArgDef>,
    pub attrs: Vec<AttrDef>,
    pub control_outputs: Vec<String>,
    pub is_stateful: bool,
    /// The encoded fields that are not modelled here.
    pub unknown: Vec<u8>,
}

/// A named run of inputs or outputs.
#[derive(Clone, Debug, PartialEq)]
pub struct ArgDef {
    pub name: String,
    pub ty: ArgType,
    /// The attr that says how many tensors there are, if there can be other than one.
    pub number_attr: Option<String>,
    pub is_ref: bool,
    /// The encoded fields that are not modelled here.
    pub unknown: Vec<u8>,
}

/// Where an argument's type comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum ArgType {
    Fixed(DataType),
    /// The type attr of this name.
    Attr(String),
    /// The type-list attr of this name, with one tensor for each type.
    ListAttr(String),
}

/// An attr that an op or function declares.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AttrDef {
    pub name: String,
    /// TensorFlow's spelling, such as `int` or `list(type)`.
    pub kind: String,
    pub default: Option<Attr>,
    /// The strings or types that the value, or each item of a list, must be among, if there are any.
    pub allowed: Vec<Attr>,
    /// The least value of an int, or the least length of a list.
    pub minimum: Option<i64>,
    /// The encoded fields that are not modelled here.
    pub unknown: Vec<u8>,
}

/// More tensors than this in one argument would exhaust memory before they did any good.
const MAX_ARG_LEN: usize = 1 << 24;

impl ArgDef {
    /// One tensor of one type.
    pub fn new(name: impl Into<String>, ty: DataType) -> Self {
        let (name, ty) = (name.into(), ArgType::Fixed(ty));
        Self { name, ty, number_attr: None, is_ref: false, unknown: vec![] }
    }

    /// Whether this stands for any number of tensors.
    pub fn is_list(&self) -> bool {
        self.number_attr.is_some() || matches!(self.ty, ArgType::ListAttr(_))
    }
}

impl AttrDef {
    /// Fails unless the allowed values and the minimum admit `value`.
    fn check(&self, value: &Attr) -> Result<()> {
        let (name, items) = (&self.name, value.items());
        let shown = |value: &Attr| match value {
            Attr::String(text) => format!("'{}'", text.escape_ascii()),
            Attr::Type(ty) => ty.to_string(),
            other => format!("{other:?}"),
        };
        let is_refused = |item: &&Attr| {
            matches!(item, Attr::String(_) | Attr::Type(_)) && !self.allowed.contains(item)
        };
        if let Some(odd) = items.iter().find(is_refused)
            && !self.allowed.is_empty()
        {
            let allowed = self.allowed.iter().map(shown).collect::<Vec<_>>().join(", ");
            bail!("attr '{name}' cannot be {}: it must be one of {allowed}", shown(odd));
        }
        match (value, self.minimum) {
            (&Attr::Int(n), Some(least)) if n < least => {
                bail!("attr '{name}' must be at least {least}, but is {n}")
            }
            (Attr::List(items), Some(least)) if (items.len() as i64) < least => {
                bail!("attr '{name}' must have at least {least} items, but has {}", items.len())
            }
            _ => Ok(()),
        }
    }
}

impl Signature {
    /// Fails if one of `attrs` is not among its allowed values, or is below its minimum.
    pub fn check_values(&self, attrs: &Attrs) -> Result<()> {
        check(self.attrs.iter(), attrs)
    }

    /// The same for the strings alone.
    pub fn check_words(&self, attrs: &Attrs) -> Result<()> {
        check(self.attrs.iter().filter(|def| def.kind == "string"), attrs)
    }

    /// The value in `attrs`, or else the default.
    pub fn attr<'a>(&'a self, attrs: &'a Attrs, name: &str) -> Option<&'a Attr> {
        attrs.get(name).or_else(|| self.attrs.iter().find(|a| a.name == name)?.default.as_ref())
    }

    /// How many tensors an argument stands for.
    pub fn arg_len(&self, arg: &ArgDef, attrs: &Attrs) -> Result<usize> {
        let len = match (&arg.ty, &arg.number_attr) {
            (ArgType::ListAttr(name), _) => read::<&[Attr]>(name, self.attr(attrs, name))?.len(),
            (_, Some(name)) => read(name, self.attr(attrs, name))?,
            _ => 1,
        };
        ensure!(len <= MAX_ARG_LEN, "argument '{}' cannot have {len} tensors", arg.name);
        Ok(len)
    }

    /// The type of an argument's tensor number `index`.
    pub fn arg_type(&self, arg: &ArgDef, index: usize, attrs: &Attrs) -> Result<DataType> {
        let ty = match &arg.ty {
            ArgType::Fixed(ty) => *ty,
            ArgType::Attr(name) => read(name, self.attr(attrs, name))?,
            ArgType::ListAttr(name) => {
                read(name, read::<&[Attr]>(name, self.attr(attrs, name))?.get(index))?
            }
        };
        Ok(if arg.is_ref { ty.to_ref() } else { ty })
    }

    /// The type of each input tensor.
    pub fn input_types(&self, attrs: &Attrs) -> Result<Vec<DataType>> {
        self.types(&self.inputs, attrs)
    }

    /// The type of each output tensor.
    pub fn output_types(&self, attrs: &Attrs) -> Result<Vec<DataType>> {
        self.types(&self.outputs, attrs)
    }

    /// The number of output tensors.
    pub fn output_count(&self, attrs: &Attrs) -> Result<usize> {
        self.outputs.iter().map(|arg| self.arg_len(arg, attrs)).sum()
    }

    /// The output argument that holds tensor number `port`, and the tensor's place in it.
    pub fn locate_output(&self, port: usize, attrs: &Attrs) -> Result<(&ArgDef, usize)> {
        let mut index = port;
        for arg in &self.outputs {
            match index.checked_sub(self.arg_len(arg, attrs)?) {
                Some(rest) => index = rest,
                None => return Ok((arg, index)),
            }
        }
        Err(err!("{} has no output {port}: it has {}", self.name, port - index))
    }

    /// The type of output tensor number `port`.
    pub fn output_type(&self, port: usize, attrs: &Attrs) -> Result<DataType> {
        let (arg, index) = self.locate_output(port, attrs)?;
        self.arg_type(arg, index, attrs)
    }

    fn types(&self, args: &[ArgDef], attrs: &Attrs) -> Result<Vec<DataType>> {
        let mut types = Vec::with_capacity(args.len());
        for arg in args {
            for index in 0..self.arg_len(arg, attrs)? {
                types.push(self.arg_type(arg, index, attrs)?);
            }
        }
        Ok(types)
    }
}

fn check<'d>(mut defs: impl Iterator<Item = &'d AttrDef>, attrs: &Attrs) -> Result<()> {
    defs.try_for_each(|def| attrs.get(&def.name).map_or(Ok(()), |value| def.check(value)))
}

/// Reads an attr as a `T`, with errors that name it.
pub(crate) fn read<'a, T: FromAttr<'a>>(name: &str, attr: Option<&'a Attr>) -> Result<T> {
    let attr = attr.ok_or_else(|| err!("attr '{name}' is missing"))?;
    T::from_attr(attr).map_err(|error| error.about(format_args!("attr '{name}'")))
}

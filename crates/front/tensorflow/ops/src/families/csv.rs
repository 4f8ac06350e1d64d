//! Columns of CSV records. General parsers forgive what TensorFlow refuses, and so drop data.

use anabranch_tensor::{Bytes, DType, Result, Tensor, bail, ensure, err};

use super::text::parse_numbers;
use crate::Kernel;
use crate::elements::{cells, from_cells};
use crate::formula::{NodeSite, Term};

#[derive(Clone, Copy)]
struct Dialect {
    delimiter: u8,
    quoting: bool,
}

fn is_line_break(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

impl Dialect {
    /// At most `limit` fields; what follows them is not looked at. Line breaks before a field are
    /// skipped.
    fn fields(self, record: &[u8], limit: usize) -> Result<Vec<Bytes>> {
        let (mut fields, mut rest) = (vec![], record);
        while fields.len() < limit {
            let (field, after) = match &rest[rest.iter().take_while(|b| is_line_break(b)).count()..]
            {
                [] => {
                    fields.extend((record.last() == Some(&self.delimiter)).then(Bytes::new));
                    break;
                }
                [b'"', inside @ ..] if self.quoting => self.quoted(inside)?,
                start => self.unquoted(start)?,
            };
            fields.push(field);
            rest = after.get(1..).unwrap_or_default();
        }
        Ok(fields)
    }

    /// A field, and the rest from its delimiter on.
    fn unquoted(self, text: &[u8]) -> Result<(Bytes, &[u8])> {
        let (field, rest) =
            text.split_at(text.iter().take_while(|&&b| b != self.delimiter).count());
        let is_stray = |byte: &u8| is_line_break(byte) || (self.quoting && *byte == b'"');
        ensure!(!field.iter().any(is_stray), "an unquoted field holds a quote or a line break");
        Ok((field.into(), rest))
    }

    /// The same after an opening quote. Two quotes stand for one.
    fn quoted(self, mut text: &[u8]) -> Result<(Bytes, &[u8])> {
        let mut field = vec![];
        loop {
            match text {
                [b'"', rest @ ..] if rest.first().is_none_or(|&next| next == self.delimiter) => {
                    return Ok((field, rest));
                }
                [b'"', b'"', ..] => text = &text[1..],
                [b'"', ..] => bail!("a quote inside a quoted field must be doubled"),
                [] => bail!("a quoted field is not closed"),
                _ => {}
            }
            field.extend(text.split_off_first());
        }
    }
}

/// Where `texts` has nothing, the column has its default.
fn column(texts: &[Option<&Bytes>], default: &Tensor, dims: &[usize]) -> Result<Tensor> {
    ensure!(default.rank() <= 1 && default.len() <= 1, "there is more than one default");
    let (dtype, fallback) = (default.dtype(), cells(default)?.pop());
    let given = Tensor::vector(texts.iter().flatten().map(|&text| text.clone()).collect());
    let given = if dtype == DType::String { given } else { parse_numbers(&given, dtype)? };
    let mut given = cells(&given)?.into_iter();
    let all = texts.iter().map(|text| if text.is_some() { given.next() } else { fallback });
    let all: Option<Vec<_>> = all.collect();
    from_cells(dtype, dims, &all.ok_or_else(|| err!("it is required, but empty"))?)
}

pub(super) fn decode(s: NodeSite) -> Result<Vec<Term>> {
    let &[delimiter] = s.attr::<&[u8]>("field_delim")? else {
        bail!("a delimiter must be one byte")
    };
    let dialect = Dialect { delimiter, quoting: s.attr("use_quote_delim")? };
    let (missing, count) = (s.attr::<&[u8]>("na_value")?.to_vec(), s.all_inputs().len() - 1);
    let selected: Vec<usize> = s.attr("select_cols")?;
    let fits = selected.is_empty() || selected.len() == count;
    ensure!(fits && selected.is_sorted_by(|a, b| a < b), "select_cols must rise, one to a default");
    let limit = selected.last().map(|last| last + 1);
    let kernel = Kernel::pure(move |args| {
        let fields = |record: &Bytes| {
            let fields = dialect.fields(record, limit.unwrap_or(usize::MAX))?;
            let needed = limit.unwrap_or(count);
            ensure!(fields.len() == needed, "it has {} fields instead of {needed}", fields.len());
            Ok(fields)
        };
        let records = args[0].data::<Bytes>()?.iter().enumerate().map(|(number, record)| {
            fields(record).map_err(|error| error.about(format_args!("record {number}")))
        });
        let records = records.collect::<Result<Vec<_>>>()?;
        let columns = args[1..].iter().enumerate().map(|(number, default)| {
            let position = selected.get(number).copied().unwrap_or(number);
            let texts = records.iter().map(|fields| {
                Some(&fields[position]).filter(|text| !text.is_empty() && **text != missing)
            });
            column(&texts.collect::<Vec<_>>(), default, args[0].dims())
                .map_err(|error| error.about(format_args!("field {position}")))
        });
        columns.collect()
    });
    s.kernel(kernel.shapes(vec![s.input(0).known_shape(); count]))
}

//! The double-array trie in which tokenizers store strings, each with a number.

/// A node is an index. Its child for a byte lies at `node ^ offset ^ byte` and is labelled with that
/// byte, and its number lies where the child for a zero would.
#[derive(Clone, Copy)]
pub(super) struct Trie<'a>(pub &'a [u8]);

pub(super) const ROOT: usize = 0;

impl Trie<'_> {
    fn unit(self, node: usize) -> Option<usize> {
        self.0.as_chunks().0.get(node).map(|&word| u32::from_le_bytes(word) as usize)
    }

    fn base(self, node: usize) -> Option<usize> {
        self.unit(node).map(|unit| node ^ (unit >> 10) << ((unit & 0x200) >> 6))
    }

    fn child(self, node: usize, byte: u8) -> Option<usize> {
        let child = self.base(node)? ^ usize::from(byte);
        (self.unit(child)? & 0x8000_00ff == byte.into()).then_some(child)
    }

    fn number(self, node: usize) -> Option<usize> {
        self.unit(node).filter(|unit| unit & 0x100 != 0)?;
        Some(self.unit(self.base(node)?)? & 0x7fff_ffff)
    }

    /// The length and the number of the longest string below `node` that `text` starts with.
    pub fn longest(self, node: usize, text: &[u8]) -> Option<(usize, usize)> {
        let path =
            text.iter().scan(node, |node, &byte| self.child(*node, byte).inspect(|&it| *node = it));
        (1..).zip(path).filter_map(|(len, node)| Some((len, self.number(node)?))).last()
    }
}

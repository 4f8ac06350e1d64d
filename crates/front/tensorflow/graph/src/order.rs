//! Topological sorting that disturbs a given order as little as it can.

/// Sorts the vertices (numbers below `len`) that `roots` reach, each after its `predecessors`, and
/// otherwise in the order of `roots`. The error is a cycle.
pub(crate) fn sort<I: Iterator<Item = usize>>(
    len: usize,
    roots: impl IntoIterator<Item = usize>,
    predecessors: impl Fn(usize) -> I,
) -> Result<Vec<usize>, Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        New,
        Open,
        Done,
    }
    let mut marks = vec![Mark::New; len];
    let mut order = Vec::with_capacity(len);
    let mut path = Vec::new();
    for root in roots {
        if marks[root] == Mark::New {
            path.push((root, predecessors(root)));
        }
        while let Some((vertex, remaining)) = path.last_mut() {
            marks[*vertex] = Mark::Open;
            match remaining.find(|&next| marks[next] != Mark::Done) {
                Some(next) if marks[next] == Mark::Open => {
                    return Err(path
                        .iter()
                        .map(|step| step.0)
                        .skip_while(|&v| v != next)
                        .collect());
                }
                Some(next) => path.push((next, predecessors(next))),
                None => {
                    marks[*vertex] = Mark::Done;
                    order.push(*vertex);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}

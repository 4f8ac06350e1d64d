//! A beam search over a table of bigrams, which stops once its best sequence has ended.

use anabranch::Result;
use anabranch::trace::{Array, jit, while_loop};

const WORDS: [&str; 8] = ["<end>", "<start>", "the", "a", "river", "stream", "forks", "rejoins"];
const END: i32 = 0;
const START: i32 = 1;
const WIDTH: usize = 3;
const MAX_LENGTH: usize = 50;

fn search(log_odds: Array) -> Result<Array> {
    let last_words = |beams: &Array| beams.take(beams.size(1) - 1, 1);
    let unfinished = |(beams, _): &(Array, Array)| {
        Ok(last_words(beams).get(0).not_equal(END) & beams.size(1).lt(MAX_LENGTH))
    };
    let extend = |(beams, scores): (Array, Array)| {
        let candidates = scores.expand_dims(1) + log_odds.get(last_words(&beams));
        let (scores, best) = candidates.reshape(&[-1]).top_k(WIDTH);
        let parts = [beams.get(&best / WORDS.len()), (best % WORDS.len()).expand_dims(1)];
        Ok((Array::concat(&parts, 1), scores))
    };
    let scores = Array::from(vec![f64::NEG_INFINITY; WIDTH]).set(0, 0.0);
    Ok(while_loop(unfinished, extend, (Array::from(START).broadcast(&[WIDTH, 1]), scores))?
        .0
        .get(0))
}

fn main() -> Result<()> {
    let mut odds = [[1e-6; WORDS.len()]; WORDS.len()];
    for (from, to, chance) in [(1, 2, 0.6), (1, 3, 0.4), (2, 4, 0.5), (2, 5, 0.5)] {
        odds[from][to] = chance;
    }
    for (from, to) in [(3, 5), (4, 6), (5, 7), (6, 0), (7, 0), (0, 0)] {
        odds[from][to] = 1.0;
    }
    let best = jit(search).call(Array::new(&[WORDS.len(); 2], odds.concat())?.ln())?;
    let words: Vec<_> =
        best.to_vec::<i32>()?.into_iter().map(|word| WORDS[word as usize]).collect();
    println!("{}", words.join(" "));
    // Greedy decoding would have started with "the".
    assert_eq!(words, ["<start>", "a", "stream", "rejoins", "<end>"]);
    Ok(())
}

#[test]
fn beats_greedy_decoding() -> Result<()> {
    main()
}

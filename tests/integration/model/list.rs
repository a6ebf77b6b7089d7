//! A strategy for long lists that shrink in few runs.
//!
//! Proptest's `vec` removes one element at a time, and never goes below the least length that it
//! generates. Here every run starts a server, and a list of 500 operations must be able to shrink
//! to one. So this removes halves, then quarters and so on, and then simplifies what is left.

use std::ops::RangeInclusive;

use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;

#[derive(Debug)]
pub struct List<S> {
    element: S,
    lengths: RangeInclusive<usize>,
}

/// Lists that start with one of these lengths, and can shrink to a single element.
pub fn list<S: Strategy>(element: S, lengths: RangeInclusive<usize>) -> List<S> {
    List { element, lengths }
}

impl<S: Strategy> Strategy for List<S> {
    type Tree = ListTree<S::Tree>;
    type Value = Vec<S::Value>;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let len = self.lengths.new_tree(runner)?.current();
        Sequence(vec![&self.element; len]).new_tree(runner)
    }
}

/// Lists that start with one element from each of these strategies, and shrink as a [`List`] does.
#[derive(Debug)]
pub struct Sequence<S>(pub Vec<S>);

impl<S: Strategy> Strategy for Sequence<S> {
    type Tree = ListTree<S::Tree>;
    type Value = Vec<S::Value>;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let len = self.0.len();
        let elements = self.0.iter().map(|it| it.new_tree(runner)).collect::<Result<_, _>>()?;
        Ok(ListTree { elements, phase: Phase::removing(len.div_ceil(2), len), removed: Vec::new() })
    }
}

pub struct ListTree<T> {
    elements: Vec<T>,
    phase: Phase,
    /// The elements that the last step removed, which go back if the test passes without them.
    removed: Vec<T>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// A pass from back to front, which next removes the `chunk` elements before `end`.
    Removing { chunk: usize, end: usize, len_at_start: usize },
    /// Simplifies the element at this index, and then the later ones.
    Simplifying(usize),
}

impl Phase {
    fn removing(chunk: usize, len: usize) -> Self {
        Self::Removing { chunk, end: len, len_at_start: len }
    }
}

impl<T: ValueTree> ValueTree for ListTree<T> {
    type Value = Vec<T::Value>;

    fn current(&self) -> Self::Value {
        self.elements.iter().map(T::current).collect()
    }

    fn simplify(&mut self) -> bool {
        self.removed.clear();
        loop {
            let len = self.elements.len();
            match self.phase {
                Phase::Removing { chunk: 1, end: 0, len_at_start } if len == len_at_start => {
                    self.phase = Phase::Simplifying(0);
                }
                Phase::Removing { chunk, end: 0, .. } => {
                    self.phase = Phase::removing(chunk.div_ceil(2), len);
                }
                Phase::Removing { chunk, end, len_at_start } => {
                    let start = end.saturating_sub(chunk);
                    self.phase = Phase::Removing { chunk, end: start, len_at_start };
                    if end - start < len {
                        self.removed.extend(self.elements.drain(start..end));
                        return true;
                    }
                }
                Phase::Simplifying(index) if index == len => return false,
                Phase::Simplifying(index) if self.elements[index].simplify() => return true,
                Phase::Simplifying(index) => self.phase = Phase::Simplifying(index + 1),
            }
        }
    }

    fn complicate(&mut self) -> bool {
        match self.phase {
            Phase::Removing { .. } if self.removed.is_empty() => false,
            Phase::Removing { end, .. } => {
                self.elements.splice(end..end, self.removed.drain(..));
                true
            }
            Phase::Simplifying(index) => self.elements.get_mut(index).is_some_and(T::complicate),
        }
    }
}

#[test]
fn a_failing_list_shrinks_to_the_elements_that_matter() {
    use proptest::test_runner::{Config, RngSeed, TestError};

    let (failure_persistence, rng_seed) = (None, RngSeed::Fixed(0));
    let config =
        Config { failure_persistence, rng_seed, max_shrink_iters: 200, ..Config::default() };
    let outcome = TestRunner::new(config).run(&list(0..100u32, 500..=500), |numbers| {
        proptest::prop_assert!(numbers.iter().filter(|number| **number >= 90).count() < 3);
        Ok(())
    });
    let Err(TestError::Fail(_, numbers)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(numbers, [90, 90, 90]);
}

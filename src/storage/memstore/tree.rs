//! The entries of one row and family in memory: a single run, or for a wide row a tree of runs.
//!
//! A tree never changes. A write makes a new one that shares every untouched node, so a reader
//! keeps a row as it was by cloning one pointer, and a hot cell takes no more room than a cold one.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::model::Timestamp;
use crate::storage::entry::{self, Entry, Kind, RunWriter};

/// A leaf or branch that outgrows its limit is cut into parts of half that size.
const LEAF_BYTES: usize = 4096;
const BRANCH_CHILDREN: usize = 32;
/// Roughly what a node takes for reference counts, its parent's pointer and the allocator's rounding.
const NODE_OVERHEAD: usize = 48;

/// A node and all beneath it. No node is empty.
#[derive(Clone)]
pub enum Tree {
    /// A run, and its least timestamp.
    Leaf(Arc<[u8]>, Timestamp),
    Branch(Arc<Branch>),
}

pub struct Branch {
    children: Vec<Tree>,
    memory: usize,
    oldest: Timestamp,
    /// The puts beneath it. They are counted when first asked for, so that writes do not pay for it.
    puts: OnceLock<u64>,
}

type Nodes = SmallVec<[Tree; 1]>;

/// The tombstones of newer entries that reach a node from before its first position.
#[derive(Clone, Copy)]
struct CoveringTombstones<'a> {
    family: Option<Timestamp>,
    column: Option<(&'a [u8], Timestamp)>,
}

impl<'a> CoveringTombstones<'a> {
    fn pass(&mut self, newer: &Entry<'a>) {
        if newer.kind == Kind::ColumnTombstone {
            self.column = Some((newer.qualifier, newer.timestamp));
        }
    }

    fn up_to(&self, qualifier: &[u8]) -> Option<Timestamp> {
        let column = self.column.filter(|(name, _)| *name == qualifier);
        self.family.max(column.map(|(_, up_to)| up_to))
    }
}

impl Tree {
    /// One source made of `older` and the sorted, collapsed entries that came after it.
    pub fn merged(older: Option<&Self>, newer: &[Entry<'_>], versions: u32) -> Option<Self> {
        let family = newer.first().filter(|first| first.kind == Kind::FamilyTombstone);
        let covering =
            CoveringTombstones { family: family.map(|first| first.timestamp), column: None };
        let mut nodes = Nodes::new();
        match older {
            Some(older) => older.merge(newer, covering, versions, &mut nodes),
            None => merge_leaf(&[], newer, covering, versions, &mut nodes),
        }
        while nodes.len() > 1 {
            group(&std::mem::take(&mut nodes), &mut nodes);
        }
        nodes.pop()
    }

    fn merge<'a>(
        &self,
        mut newer: &[Entry<'a>],
        mut covering: CoveringTombstones<'a>,
        versions: u32,
        out: &mut Nodes,
    ) {
        let branch = match self {
            Self::Leaf(run, _) => return merge_leaf(run, newer, covering, versions, out),
            Self::Branch(branch) => branch,
        };
        let mut children = Nodes::with_capacity(branch.children.len() + 1);
        for (index, child) in branch.children.iter().enumerate() {
            let count = match branch.children.get(index + 1) {
                Some(next) if !newer.is_empty() => {
                    let bound = next.first_position();
                    newer.partition_point(|entry| entry.position() < bound)
                }
                _ => newer.len(),
            };
            let (own, later) = newer.split_at(count);
            let is_covered = covering.up_to(child.first_position().0) >= Some(child.oldest());
            if own.is_empty() && !is_covered {
                children.push(child.clone());
            } else {
                child.merge(own, covering, versions, &mut children);
            }
            own.iter().for_each(|entry| covering.pass(entry));
            newer = later;
        }
        group(&children, out);
    }

    fn first_position(&self) -> (&[u8], u64) {
        match self {
            Self::Leaf(run, _) => entry::entries(run).next().map_or((&[], 0), |it| it.position()),
            Self::Branch(branch) => branch.children[0].first_position(),
        }
    }

    fn oldest(&self) -> Timestamp {
        match self {
            Self::Leaf(_, oldest) => *oldest,
            Self::Branch(branch) => branch.oldest,
        }
    }

    /// Counts the puts of one column. It reads only the edges of the column, and what has changed
    /// since it was last asked.
    pub fn puts_in(&self, qualifier: &[u8]) -> u64 {
        let children = match self {
            Self::Leaf(run, _) => return count_puts(run, |it| it.qualifier == qualifier),
            Self::Branch(branch) => &branch.children,
        };
        let start = children.partition_point(|child| child.first_position().0 < qualifier);
        let end = children.partition_point(|child| child.first_position().0 <= qualifier);
        let (before, within) = (children[..start].last(), &children[start..end]);
        let edges = before.into_iter().chain(within.last()).map(|child| child.puts_in(qualifier));
        edges.chain(within.iter().rev().skip(1).map(Self::puts)).sum()
    }

    fn puts(&self) -> u64 {
        match self {
            Self::Leaf(run, _) => count_puts(run, |_| true),
            Self::Branch(branch) => {
                *branch.puts.get_or_init(|| branch.children.iter().map(Self::puts).sum())
            }
        }
    }

    pub fn memory(&self) -> usize {
        match self {
            Self::Leaf(run, _) => run.len() + run.len() / 8 + NODE_OVERHEAD,
            Self::Branch(branch) => branch.memory,
        }
    }

    #[inline]
    pub fn only_run(&self) -> Option<&[u8]> {
        if let Self::Leaf(run, _) = self { Some(run) } else { None }
    }

    pub fn for_each_run<'a>(&'a self, visit: &mut impl FnMut(&'a [u8])) {
        match self {
            Self::Leaf(run, _) => visit(run),
            Self::Branch(branch) => branch.children.iter().for_each(|it| it.for_each_run(visit)),
        }
    }
}

fn count_puts(run: &[u8], counts: impl Fn(&Entry<'_>) -> bool) -> u64 {
    entry::entries(run).filter(|entry| entry.kind == Kind::Put && counts(entry)).count() as u64
}

fn group(children: &[Tree], out: &mut Nodes) {
    let size = if children.len() > BRANCH_CHILDREN { BRANCH_CHILDREN / 2 } else { BRANCH_CHILDREN };
    out.extend(children.chunks(size).map(|children| match children {
        [only] => only.clone(),
        _ => {
            let memory = children.iter().map(Tree::memory).sum::<usize>() + NODE_OVERHEAD;
            let oldest = children.iter().map(Tree::oldest).min().unwrap_or(0);
            let (children, puts) = (children.to_vec(), OnceLock::new());
            Tree::Branch(Arc::new(Branch { children, memory, oldest, puts }))
        }
    }));
}

fn merge_leaf<'a>(
    run: &[u8],
    newer: &[Entry<'a>],
    mut covering: CoveringTombstones<'a>,
    versions: u32,
    out: &mut Nodes,
) {
    let total = run.len() + newer.iter().map(Entry::size).sum::<usize>();
    let limit = if total > LEAF_BYTES { LEAF_BYTES / 2 } else { usize::MAX };
    let mut writer = RunWriter::with_capacity(total.min(LEAF_BYTES) + 32);
    let (mut older, mut newer) = (entry::entries(run).peekable(), newer.iter().peekable());
    let mut column: (&[u8], u32) = (&[], 0);
    let mut oldest = Timestamp::MAX;
    loop {
        let order = match (older.peek(), newer.peek()) {
            (None, None) => break,
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(old), Some(new)) => old.position().cmp(&new.position()),
        };
        let old = older.next_if(|_| order.is_le());
        let entry = match (old, newer.next_if(|_| order.is_ge())) {
            (_, Some(new)) => {
                covering.pass(new);
                // Two tombstones at one position reach as far as the greater.
                Entry { timestamp: new.timestamp.max(old.map_or(0, |old| old.timestamp)), ..*new }
            }
            (Some(old), None) if Some(old.timestamp) > covering.up_to(old.qualifier) => old,
            _ => continue,
        };
        if entry.kind == Kind::Put {
            column = (entry.qualifier, if column.0 == entry.qualifier { column.1 + 1 } else { 1 });
            if column.1 > versions {
                continue;
            }
        }
        if !writer.bytes().is_empty() && writer.bytes().len() + entry.size() > limit {
            out.push(Tree::Leaf(writer.bytes().into(), oldest));
            writer.clear();
            oldest = Timestamp::MAX;
        }
        oldest = oldest.min(entry.timestamp);
        writer.push(&entry);
    }
    if !writer.bytes().is_empty() {
        out.push(Tree::Leaf(writer.bytes().into(), oldest));
    }
}

/// Goes forward through the runs of a tree.
#[derive(Default)]
pub struct TreeCursor {
    /// Each branch above the current leaf, and which of its children that leaf is under.
    path: Vec<(Arc<Branch>, usize)>,
}

impl TreeCursor {
    pub fn first(&mut self, tree: &Tree) -> Arc<[u8]> {
        self.path.clear();
        self.descend(tree.clone(), &[])
    }

    pub fn next_run(&mut self) -> Option<Arc<[u8]>> {
        loop {
            let (branch, index) = self.path.last_mut()?;
            *index += 1;
            match branch.children.get(*index).cloned() {
                Some(child) => return Some(self.descend(child, &[])),
                None => self.path.pop(),
            };
        }
    }

    /// Given that the current run ends before `qualifier`, a later one from which to search on.
    pub fn run_towards(&mut self, qualifier: &[u8]) -> Option<Arc<[u8]>> {
        let next = self.next_run()?;
        if entry::first_qualifier(&next) >= qualifier {
            return Some(next);
        }
        let root = Tree::Branch(self.path.first()?.0.clone());
        self.path.clear();
        Some(self.descend(root, qualifier))
    }

    /// The last run that starts before `qualifier`, or else the first.
    fn descend(&mut self, mut tree: Tree, qualifier: &[u8]) -> Arc<[u8]> {
        loop {
            match tree {
                Tree::Leaf(run, _) => return run,
                Tree::Branch(branch) => {
                    let before = |child: &Tree| child.first_position().0 < qualifier;
                    let index = if qualifier.is_empty() {
                        0
                    } else {
                        branch.children.partition_point(before).saturating_sub(1)
                    };
                    tree = branch.children[index].clone();
                    self.path.push((branch, index));
                }
            }
        }
    }
}

//! Region transitions: splits, merges, moves and renumberings.
//!
//! A transition takes regions out of service, and puts *successors* in their place with one commit
//! of the catalog. No data is copied: a successor refers to the files of the regions before it.
//!
//! | Transition | Its successors |
//! |---|---|
//! | Split | Two new regions on the same server, each with half of the keys |
//! | Merge | One new region on the first parent's server, with all the keys |
//! | Move | The same region, with a new owner and a higher epoch |
//! | Renumbering | For each region, a new one with the same keys and owner |
//!
//! A snapshot is a renumbering in which the snapshot keeps the old regions, which never open again,
//! and the table goes on with the new ones. Changing a family's retention and setting a damaged
//! file aside renumber too, since the master writes only the first manifest of a region.
//!
//! # The steps
//!
//! All kinds take the same steps, in `runner.rs`.
//!
//! | Step | What happens | If the master dies here |
//! |---|---|---|
//! | 1. Reserve | The master waits until no other transition has the regions | Nothing has happened |
//! | 2. Prepare | The owners flush while they still serve, so that the pause is short | The regions have only flushed |
//! | 3. Withhold | The orders list the regions as *withheld*. Each owner closes and *releases* them: it writes a last manifest that names no log | The new master's orders withhold nothing, so the regions open again |
//! | 4. Write manifests | Each new region gets its first manifest. A move has none | As in step 3. The manifests are garbage, since no catalog names them |
//! | 5. Commit | The catalog gets the successors | The new master reads the old catalog, as in step 4, or the new one, as in step 6 |
//! | 6. Open | The orders name the new catalog and withhold nothing, and the owners open the successors | The new master's first orders do the same |
//!
//! The file collector later deletes what former regions have left. Row locks pass to the successors
//! in the orders of step 6. They are not stored, so they end if the master dies before that.
//!
//! # Invariants
//!
//! - A released region has all its data in its files, and takes no write while it is withheld. So
//!   the successors' manifests miss nothing.
//! - The commit checks that each released region still has the epoch at which it was released. If
//!   its owner has died meanwhile, the failover wins and the transition fails.
//! - If the commit fails but may have reached storage, the regions stay withheld until the old
//!   catalog has been stored again. Otherwise a new master could read successors that lack the
//!   writes made since.
//!
//! So half-done work needs no record. Until the commit, a transition exists only in this master's
//! memory and orders, which end with it. After the commit, all that is left is to make the servers
//! agree with the catalog, which every master does anyway.

mod auto_split;
mod moves;
mod renumber;
mod runner;
mod split_merge;

pub use auto_split::AutoSplitter;
pub use moves::RegionMover;
pub use renumber::Renumberer;
pub use runner::Transitions;
pub use split_merge::SplitMerge;

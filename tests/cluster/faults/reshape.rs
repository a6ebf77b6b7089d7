//! Forced splits, merges and moves.

use std::sync::Arc;

use fastrand::Rng;
use minke::{Admin, Error};
use serde::Deserialize;

use super::history::History;
use super::rows::{ROWS, TABLE, key};

/// In a row, so that a fault that comes a moment later finds one under way.
const REPEATS: usize = 3;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reshape {
    Split,
    Merge,
    Move,
}

impl Reshape {
    pub async fn run(self, admin: Admin, history: Arc<History>, mut random: Rng) {
        let name = format!("{self:?}s").to_lowercase();
        for _ in 0..REPEATS {
            match self.once(&admin, &mut random).await {
                Ok(()) => history.count(&format!("{name} done")),
                Err(error) if is_excusable(&error) => history.count(&format!("{name} refused")),
                Err(error) => history.violation(format!("one of the {name} failed: {error}")),
            }
        }
    }

    async fn once(self, admin: &Admin, random: &mut Rng) -> minke::Result<()> {
        let regions = admin.list_regions(TABLE).await?;
        let at = random.usize(..regions.len());
        match self {
            Self::Split if random.bool() => admin.split_region(regions[at].id).await,
            Self::Split => admin.split_table_at(TABLE, key(random.u32(1..ROWS))).await,
            Self::Merge => {
                let neighbours = regions[at.saturating_sub(1)..].iter().take(random.usize(2..=3));
                admin.merge_regions(&neighbours.map(|it| it.id).collect::<Vec<_>>()).await
            }
            Self::Move => admin.move_region(regions[at].id, None).await,
        }
    }
}

/// The regions can change between looking at them and asking, and servers can be down.
fn is_excusable(error: &Error) -> bool {
    use Error::*;
    error.is_transient()
        || matches!(error, RegionNotFound(_) | Unsplittable(_) | Invalid(_))
        || matches!(error, OutcomeUnknown(_) | Storage(_))
}

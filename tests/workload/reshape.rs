//! Forced splits, merges and moves.

use fastrand::Rng;
use minke::{Admin, Error};
use serde::Deserialize;

use super::history::History;
use super::index;
use super::rows::{ROWS, TABLE, TAGS, key, tag_text};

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
    /// Reshapes the table and, at the same time, any index.
    pub async fn run(self, admin: &Admin, history: &History, mut random: Rng) {
        let mut other = random.fork();
        let of_index = async {
            if let Ok(Some(table)) = index::table(admin).await {
                self.repeat(admin, &table, history, &mut other).await;
            }
        };
        tokio::join!(self.repeat(admin, TABLE, history, &mut random), of_index);
    }

    pub async fn repeat(self, admin: &Admin, table: &str, history: &History, random: &mut Rng) {
        let name =
            format!("{}{self:?}s", if table == TABLE { "" } else { "index " }).to_lowercase();
        for _ in 0..REPEATS {
            match self.once(admin, table, random).await {
                Ok(()) => history.count(&format!("{name} done")),
                Err(error) if is_excusable(&error) => history.count(&format!("{name} refused")),
                Err(error) => history.violation(format!("one of the {name} failed: {error}")),
            }
        }
    }

    async fn once(self, admin: &Admin, table: &str, random: &mut Rng) -> minke::Result<()> {
        let regions = admin.list_regions(table).await?;
        let at = random.usize(..regions.len());
        match self {
            Self::Split if random.bool() => admin.split_region(regions[at].id).await,
            Self::Split if table == TABLE => {
                admin.split_table_at(table, key(random.u32(1..ROWS))).await
            }
            Self::Split => {
                // The key of an entry.
                let (tag, row) = (tag_text(random.u64(..TAGS)), key(random.u32(..ROWS)));
                admin.split_table_at(table, format!("{tag}\0\0{row}")).await
            }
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
    super::is_outage(error) || matches!(error, RegionNotFound(_) | Unsplittable(_) | Invalid(_))
}

//! A bulk load. It travels in *parts*: the rows of one range of keys in one region, of which the
//! server makes a file for each family. A part that is lost on the way is begun again.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::bulk::PartTerms;
use crate::model::ids::PartId;
use crate::model::ids::RegionId;
use crate::model::limits::MAX_FAMILIES;
use crate::model::{KeyRange, at_most};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadRequest {
    pub region: RegionId,
    pub step: LoadStep,
}

/// One step of a bulk load. Each can safely be sent again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LoadStep {
    /// Asks whether the table takes bulk loads.
    Check,
    Begin(BeginPart),
    /// Chunks count from 0. A row is *bytes* of key and *bytes* of puts, and may go on in the next
    /// under the same key. Rows, families and qualifiers ascend, and timestamps descend.
    Append {
        part: PartId,
        chunk: u64,
        rows: Bytes,
    },
    /// Keeps the part from being dropped as abandoned.
    Renew {
        part: PartId,
    },
    /// Makes the rows durable and visible, and records the keys before `end` as loaded.
    Attach {
        part: PartId,
        chunks: u64,
        end: Option<Bytes>,
    },
    /// Asks the region of a load's first row for the id of the run, which is that of an earlier
    /// run if the load is unfinished.
    StartRun {
        /// A hash of the load's rows.
        content: u128,
        #[serde(deserialize_with = "at_most::<MAX_FAMILIES, _, _>")]
        families: Vec<String>,
        first_row: Bytes,
    },
    /// Tells the same region that every part is attached.
    FinishRun {
        run: u64,
        first_row: Bytes,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BeginPart {
    /// The id that [`LoadStep::StartRun`] gave.
    pub load: u128,
    /// The only families that the part's rows may have.
    #[serde(deserialize_with = "at_most::<MAX_FAMILIES, _, _>")]
    pub families: Vec<String>,
    /// The keys that are left to load. The part starts at the first that the region has.
    pub keys: KeyRange,
    /// The first row among them, which the region must hold.
    pub row: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LoadResponse {
    Checked {
        max_cell_size: u64,
    },
    Begun(PartTerms),
    /// No part was begun, since the load has attached the keys before this one already.
    LoadedUpTo(Option<Bytes>),
    Done,
    Run(u64),
}

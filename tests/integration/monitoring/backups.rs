//! The age of the last backup.

use minke::storage::disk::{Operation, SimulatedDisk};

use super::{Scrape, with_http};
use crate::backup::{archive, take};
use crate::faults::fail_on;
use crate::rig::{Ending, Rig, put};

#[tokio::test]
async fn only_a_backup_that_succeeds_resets_the_age_which_outlasts_a_restart() {
    let (mut rig, backups) = (Rig::with(with_http).await, SimulatedDisk::default().share());
    let table = rig.create("f").await;
    assert_eq!(Scrape::of(&rig).containing("backup"), [""; 0]);
    take(rig.admin(), archive(&backups)).await.unwrap();
    rig.advance(90_000);
    assert_eq!(Scrape::of(&rig).get("last_backup_age_seconds"), 90.0);

    table.put(put("r", "v")).await.unwrap();
    let broken = SimulatedDisk::default().share();
    fail_on(&broken, Operation::Create, "store");
    take(rig.admin(), archive(&broken)).await.unwrap_err();
    rig.restart(Ending::Killed).await;
    assert_eq!(Scrape::of(&rig).get("last_backup_age_seconds"), 90.0);

    take(rig.admin(), archive(&backups)).await.unwrap();
    assert_eq!(Scrape::of(&rig).get("last_backup_age_seconds"), 0.0);
}

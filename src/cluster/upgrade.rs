//! Which releases may be members together, and when the cluster version rises.
//! [`model::version`](crate::model::version) explains the versions.
//!
//! The version does not rise by itself once every member is new. The old ones might only be out of
//! touch for a moment, and could then never join again, and nobody could roll back.

use super::Member;
use crate::model::{Error, Result};

/// Refuses `own` if one of the members that joined before it is more than one version away.
pub fn check_neighbours(own: &Member, members: &[Member]) -> Result<()> {
    members.iter().take_while(|it| it.id != own.id).try_for_each(|other| {
        let Member { address, release, versions, .. } = other;
        let peer = format_args!("the node {address}, which runs Minke {release},");
        own.versions.negotiate(versions.newest, peer).map(drop)
    })
}

/// The cluster version once these members are enrolled. `stored` is 0 if there is none yet.
///
/// It rises to the oldest version that every member can still write, so an upgrade that nobody has
/// finalized is finalized by the next.
pub fn required_version(stored: u32, members: &[Member]) -> u32 {
    let common = members.iter().map(|it| it.versions.newest).min().unwrap_or(stored);
    let needed = members.iter().map(|it| it.versions.oldest).max().unwrap_or(stored);
    if stored == 0 { common } else { stored.max(needed.min(common)) }
}

/// The cluster version that ends an upgrade, if every member has it.
pub fn final_version(stored: u32, members: &[Member]) -> Result<u32> {
    let newest = members.iter().map(|it| it.versions.newest).fold(stored, u32::max);
    let outdated: Vec<_> = members
        .iter()
        .filter(|it| it.versions.newest < newest)
        .map(|it| format!("{} has version {}", it.address, it.versions.newest))
        .collect();
    if outdated.is_empty() {
        return Ok(newest);
    }
    Err(Error::Invalid(format!(
        "not every node has protocol version {newest} yet: {}",
        outdated.join(", ")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::version::Versions;

    /// An entry as release 0.2.0 keeps it in ZooKeeper.
    const OLD_ENTRY: &str = r#"{"id":7,"address":"old:7440","roots":["root","log"]}"#;

    fn member(newest: u32) -> Member {
        let versions = Versions { oldest: newest - 1, newest };
        Member { id: newest.into(), versions, ..serde_json::from_str(OLD_ENTRY).unwrap() }
    }

    #[test]
    fn release_0_2_0_is_not_joined_and_cannot_join() {
        let own = Member { versions: Versions::CURRENT, ..member(3) };
        let error = check_neighbours(&own, &[serde_json::from_str(OLD_ENTRY).unwrap()]);
        let expected = "the node old:7440, which runs Minke 0.2.0, has protocol version 2, and";
        assert!(error.unwrap_err().to_string().starts_with(expected));
        // That release checks no version, but refuses to start if an entry lacks this field.
        assert_eq!(serde_json::to_value(own).unwrap().get("roots"), None);
    }

    #[test]
    fn of_two_distant_nodes_that_join_at_once_the_later_leaves_and_raises_nothing() {
        let members = [member(4), member(6)];
        assert_eq!(
            members.each_ref().map(|it| check_neighbours(it, &members).is_ok()),
            [true, false]
        );
        assert_eq!(required_version(4, &members), 4);
    }
}

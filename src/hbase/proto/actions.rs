//! The groups and actions of a `Multi`, which are decoded one at a time as they are translated.
//!
//! A list that `prost` fills has room for at least four items. With all its actions decoded at
//! once, a `Multi` could hold only half as many gets in the same memory.

use super::footprint::{Budget, Field, Refusal};
use super::inline::check_edits;
use super::{Action, MultiRequest, Mutation, RegionActions, decode_part};
use crate::model::Result;

/// The memory that an action counts as, besides its lists.
const ACTION_OVERHEAD: usize = 96;

impl MultiRequest {
    pub fn decode_groups(&self) -> impl Iterator<Item = Result<RegionActions>> {
        self.regions.iter().map(decode_part::<Self, _>)
    }
}

impl RegionActions {
    pub fn decode_actions(&self) -> impl Iterator<Item = Result<Action>> {
        self.actions.iter().map(|encoded| {
            let action: Action = decode_part::<MultiRequest, _>(encoded)?;
            action.mutation.iter().try_for_each(check_edits::<MultiRequest>)?;
            Ok(action)
        })
    }
}

impl Action {
    /// The mutation, for keeping. Its lists are cut to the size that was charged for.
    pub fn into_mutation(self) -> Option<Mutation> {
        let mut mutation = self.mutation?;
        mutation.families.shrink_to_fit();
        mutation.attributes.shrink_to_fit();
        Some(mutation)
    }
}

pub(super) fn charge_group(group: Field<'_>, budget: &mut Budget) -> Result<(), Refusal> {
    budget.charge_part::<RegionActions>(group)
}

pub(super) fn charge_action(action: Field<'_>, budget: &mut Budget) -> Result<(), Refusal> {
    budget.spend(ACTION_OVERHEAD)?;
    budget.charge_part::<Action>(action)
}

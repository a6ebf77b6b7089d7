//! Which fields of a record become the row key, and which become cells.

use super::column_list::ColumnList;
use super::families::RequiredFamilies;

/// Joins the parts of a row key that is made of several columns.
pub const KEY_JOINER: char = '|';

pub enum Mapping {
    /// The source names its columns. Each becomes a qualifier in `family`, and those in `key` also
    /// make up the row key.
    ByName { key: Vec<String>, family: String },
    /// A list gives each field its purpose.
    ByPosition(ColumnList),
}

impl Mapping {
    pub(super) fn families(&self) -> RequiredFamilies {
        match self {
            Self::ByName { family, .. } => RequiredFamilies::named([family.as_str()]),
            Self::ByPosition(list) => {
                RequiredFamilies::named(list.columns.iter().map(|column| column.family.as_str()))
            }
        }
    }
}

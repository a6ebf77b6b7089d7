//! The JSON forms that export writes and import reads. The shell writes bytes the same way.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{Error, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const BASE64: &str = "base64";

/// The settings that decide when a family's cells expire, as an export records them.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the settings of a family")]
pub struct Retention {
    #[serde(deserialize_with = "whole_number")]
    pub versions: u32,
    #[serde(deserialize_with = "whole_number")]
    pub min_versions: u32,
    #[serde(deserialize_with = "whole_number")]
    pub ttl_seconds: u32,
}

/// Accepts `2.0` and `"2"` too, since a program that has rewritten the file may write those.
fn whole_number<'de, D: Deserializer<'de>>(json: D) -> Result<u32, D::Error> {
    let value = serde_json::Value::deserialize(json)?;
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let whole = number.filter(|number| f64::from(*number as u32) == *number);
    let refusal = || Error::custom(format!("{value} is not a whole number up to {}", u32::MAX));
    whole.map(|number| number as u32).ok_or_else(refusal)
}

/// Bytes, without loss: a string if they are UTF-8, and otherwise `{"base64": …}`.
pub struct JsonBytes<B>(pub B);

impl<B: AsRef<[u8]>> Serialize for JsonBytes<B> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(self.0.as_ref()) {
            return serializer.serialize_str(text);
        }
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(BASE64, &STANDARD.encode(&self.0))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for JsonBytes<Vec<u8>> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BytesVisitor).map(Self)
    }
}

struct BytesVisitor;

impl<'de> Visitor<'de> for BytesVisitor {
    type Value = Vec<u8>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(r#"a string or {"base64": ...}"#)
    }

    fn visit_str<E>(self, text: &str) -> Result<Vec<u8>, E> {
        Ok(text.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<u8>, A::Error> {
        match map.next_entry::<String, String>()? {
            Some((key, text)) if key == BASE64 => {
                STANDARD.decode(text).map_err(|cause| Error::custom(format!("bad base64: {cause}")))
            }
            _ => Err(Error::missing_field(BASE64)),
        }
    }
}

//! The address of a shared root, in the one spelling that members compare.

use std::fmt;
use std::path::PathBuf;

use crate::model::{Error, Result};

/// No path ends with a slash, and only that of a folder starts with one.
pub enum Root {
    S3 { bucket: String, prefix: String },
    Hdfs { namenode: String, path: String },
    Folder(PathBuf),
}

/// The error for a root that cannot be used. It never quotes the root, which may hold a password.
fn refusal(reason: impl fmt::Display) -> Error {
    Error::Invalid(format!("the storage root {reason}"))
}

impl Root {
    pub fn parse(root: &str) -> Result<Self> {
        let root = root.trim();
        let Some((scheme, rest)) = root.split_once("://") else { return Self::folder(root) };
        let scheme = scheme.to_ascii_lowercase();
        match scheme.as_str() {
            "file" if rest.starts_with('/') => Self::folder(rest),
            "file" => Err(refusal("needs an absolute path after file://")),
            "s3" => match split(rest)? {
                (bucket, _) if bucket.contains([':', '[', ']']) => {
                    Err(refusal("starts with a bucket; the server goes in the option 'endpoint'"))
                }
                (bucket, prefix) => Ok(Self::S3 { bucket, prefix }),
            },
            "hdfs" => split(rest).map(|(namenode, path)| Self::Hdfs { namenode, path }),
            other => {
                let scheme = other.rsplit(|it: char| !it.is_ascii_alphanumeric()).next();
                Err(refusal(format_args!(
                    "cannot be {}://; use s3://, hdfs:// or a directory",
                    scheme.unwrap_or_default()
                )))
            }
        }
    }

    fn folder(path: &str) -> Result<Self> {
        // A mistyped URL would otherwise put the data on this node's own disk.
        if path.starts_with('~') || path.split('/').next().is_some_and(|it| it.contains(':')) {
            return Err(refusal("must be a URL with ://, or a directory without ~"));
        }
        let path = std::path::absolute(path).map_err(|e| refusal(format!("is no path: {e}")))?;
        Ok(Self::Folder(path.components().collect()))
    }
}

fn split(rest: &str) -> Result<(String, String)> {
    if rest.contains(['@', '?', '#']) {
        return Err(refusal("cannot hold '@', '?' or '#'; credentials go in the storage options"));
    }
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-._:[]".contains(it);
    if host.is_empty() || !host.chars().all(is_plain) {
        return Err(refusal("needs a bucket or name node after ://"));
    }
    let path = path.split('/').filter(|it| !it.is_empty()).collect::<Vec<_>>().join("/");
    object_store::path::Path::parse(&path)
        .map_err(|_| refusal("cannot have '.', '..' or a control character in its path"))?;
    Ok((host.into(), path))
}

impl fmt::Display for Root {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3 { bucket, prefix } => write!(out, "s3://{}", super::join(bucket, prefix)),
            Self::Hdfs { namenode, path } => write!(out, "hdfs://{}", super::join(namenode, path)),
            Self::Folder(path) => write!(out, "{}", path.display()),
        }
    }
}

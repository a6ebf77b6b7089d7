//! Assembles the value of a field from the levels of its leaf columns. A nested value becomes JSON.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use parquet::basic::{ConvertedType, LogicalType, Repetition};
use parquet::schema::types::Type;

use super::column::Column;
use super::text::Annotation;
use crate::limits::MAX_FRAME;
use crate::transfer::import::typed::push_json_string;

pub const MAX_DEPTH: usize = 100;

pub struct Field {
    pub name: String,
    /// The field is null at any definition level below this.
    defined: i16,
    columns: Range<usize>,
    shape: Shape,
}

enum Shape {
    Leaf(Annotation),
    Struct(Vec<Field>),
    /// In a list or a map, the `Level` is that of its items.
    List(Level, Box<Field>),
    Map(Level, Box<[Field; 2]>),
}

#[derive(Clone, Copy, Default)]
struct Level {
    definition: i16,
    repetition: i16,
    depth: usize,
}

impl Level {
    fn within(self, node: &Type) -> Self {
        let repetition = node.get_basic_info().repetition();
        Self {
            definition: self.definition + i16::from(repetition != Repetition::REQUIRED),
            repetition: self.repetition + i16::from(repetition == Repetition::REPEATED),
            depth: self.depth + 1,
        }
    }
}

pub fn fields(schema: &Type) -> Result<Vec<Field>> {
    let (mut next_column, mut names) = (0, HashSet::new());
    let field = |node: &Type, next_column: &mut usize| {
        Field::new(node, Level::default(), next_column)
            .with_context(|| format!("column {:?}", node.name()))
    };
    if let Some(twice) = schema.get_fields().iter().find(|node| !names.insert(node.name())) {
        bail!("two columns are named {:?}", twice.name());
    }
    schema.get_fields().iter().map(|node| field(node, &mut next_column)).collect()
}

fn is_repeated(node: &Type) -> bool {
    node.get_basic_info().repetition() == Repetition::REPEATED
}

impl Field {
    fn new(node: &Type, outer: Level, next_column: &mut usize) -> Result<Self> {
        let (level, first) = (outer.within(node), *next_column);
        let field = Self::single(node, level, next_column)?;
        if !is_repeated(node) {
            return Ok(field);
        }
        let (name, shape) = (node.name().into(), Shape::List(level, field.into()));
        Ok(Self { name, defined: outer.definition, columns: first..*next_column, shape })
    }

    /// The field for one occurrence of a node at this level, even if the node is repeated.
    fn single(node: &Type, level: Level, next_column: &mut usize) -> Result<Self> {
        ensure!(level.depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
        let first = *next_column;
        let shape = match node.is_primitive() {
            true => {
                *next_column += 1;
                Shape::Leaf(Annotation::of(node))
            }
            false => Self::group(node, level, next_column)?,
        };
        ensure!(*next_column > first, "it has a group without fields");
        let (name, columns) = (node.name().into(), first..*next_column);
        Ok(Self { name, defined: level.definition, columns, shape })
    }

    fn group(node: &Type, level: Level, next_column: &mut usize) -> Result<Shape> {
        use ConvertedType::{LIST, MAP, MAP_KEY_VALUE};
        let info = node.get_basic_info();
        if let Some(LogicalType::Variant(_)) = info.logical_type_ref() {
            bail!("a VARIANT cannot be read; write it as JSON");
        }
        let (kind @ (LIST | MAP | MAP_KEY_VALUE), [items]) =
            (info.converted_type(), node.get_fields())
        else {
            let fields = node.get_fields().iter().map(|it| Self::new(it, level, next_column));
            return fields.collect::<Result<_>>().map(Shape::Struct);
        };
        ensure!(is_repeated(items), "it has a list or map that does not repeat");
        let (level, inner) = (level.within(items), items.is_group().then(|| items.get_fields()));
        // Older writers have no group between a list and its element, and are known by these names.
        let is_element =
            items.name() == "array" || items.name() == format!("{}_tuple", node.name());
        Ok(match inner.unwrap_or_default() {
            [key, value] if kind != LIST => {
                let pair =
                    [Self::new(key, level, next_column)?, Self::new(value, level, next_column)?];
                Shape::Map(level, pair.into())
            }
            [element] if !is_element && !is_repeated(element) => {
                Shape::List(level, Self::new(element, level, next_column)?.into())
            }
            _ => Shape::List(level, Self::single(items, level, next_column)?.into()),
        })
    }

    /// Reads the field's next value as the bytes of a cell, or `None` for null.
    pub fn read(&self, columns: &mut [Column]) -> Result<Option<Vec<u8>>> {
        if self.skip_unless(self.defined, columns)? {
            return Ok(None);
        }
        let mut out = Vec::new();
        match &self.shape {
            Shape::Leaf(annotation) => {
                let value = columns[self.columns.start].take(true)?;
                value.into_iter().for_each(|value| annotation.write_text(value, &mut out));
            }
            _ => self.write_json(columns, &mut out)?,
        }
        Ok(Some(out))
    }

    /// Skips the field if it is not defined down to this level, and returns whether it did.
    fn skip_unless(&self, definition: i16, columns: &mut [Column]) -> Result<bool> {
        let is_absent = columns[self.columns.start].definition() < definition;
        if is_absent {
            columns[self.columns.clone()].iter_mut().try_for_each(|it| it.take(false).map(drop))?;
        }
        Ok(is_absent)
    }

    fn write_json(&self, columns: &mut [Column], out: &mut Vec<u8>) -> Result<()> {
        ensure!(out.len() <= MAX_FRAME, "a value is longer than {} MiB", MAX_FRAME >> 20);
        if self.skip_unless(self.defined, columns)? {
            out.extend(b"null");
            return Ok(());
        }
        match &self.shape {
            Shape::Leaf(annotation) => {
                let value = columns[self.columns.start].take(true)?;
                value.into_iter().for_each(|value| annotation.write_json(value, out));
            }
            Shape::Struct(fields) => {
                for (index, field) in fields.iter().enumerate() {
                    out.push(if index == 0 { b'{' } else { b',' });
                    push_json_string(&field.name, out);
                    out.push(b':');
                    field.write_json(columns, out)?;
                }
                out.push(b'}');
            }
            Shape::List(level, element) => {
                self.write_items(*level, *b"[]", columns, out, |columns, out| {
                    element.write_json(columns, out)
                })?;
            }
            Shape::Map(level, pair) => {
                self.write_items(*level, *b"{}", columns, out, |columns, out| {
                    let mut key = Vec::new();
                    pair[0].write_json(columns, &mut key)?;
                    match key.starts_with(b"\"") {
                        true => out.extend(key),
                        false => push_json_string(&String::from_utf8_lossy(&key), out),
                    }
                    out.push(b':');
                    pair[1].write_json(columns, out)
                })?;
            }
        }
        Ok(())
    }

    fn write_items(
        &self,
        level: Level,
        [open, close]: [u8; 2],
        columns: &mut [Column],
        out: &mut Vec<u8>,
        write_item: impl Fn(&mut [Column], &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        out.push(open);
        if !self.skip_unless(level.definition, columns)? {
            write_item(columns, out)?;
            while columns[self.columns.start].repetition() == level.repetition {
                out.push(b',');
                write_item(columns, out)?;
            }
        }
        out.push(close);
        Ok(())
    }
}

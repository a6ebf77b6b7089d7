//! Checks the counts in a column's pages. The `parquet` crate allocates for whatever they say, and
//! a failed allocation aborts the process.

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;

use crate::model::varint;

pub struct Pages {
    pages: Box<dyn PageReader>,
    entries: i64,
    /// How many of the two kinds of level, repetition and definition, the column has.
    level_kinds: usize,
}

impl Pages {
    pub fn new(pages: Box<dyn PageReader>, chunk: &ColumnChunkMetaData) -> Self {
        let levels = [chunk.column_descr().max_rep_level(), chunk.column_descr().max_def_level()];
        let level_kinds = levels.into_iter().filter(|&most| most > 0).count();
        Self { pages, entries: chunk.num_values(), level_kinds }
    }

    fn check(&self, page: &Page) -> Option<()> {
        let (mut rest, count) = (&page.buffer()[..], page.num_values());
        let most = if page.is_dictionary_page() { rest.len() as i64 * 8 } else { self.entries };
        (i64::from(count) <= most).then_some(())?;
        let lists_of_lengths = match page.encoding() {
            Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
            Encoding::DELTA_BYTE_ARRAY => 2,
            _ => return Some(()),
        };
        if let Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } = page {
            rest.split_off(..*def_levels_byte_len as usize + *rep_levels_byte_len as usize)?;
        } else {
            for _ in 0..self.level_kinds {
                let len = u32::from_le_bytes(*rest.first_chunk()?);
                rest.split_off(..4 + len as usize)?;
            }
        }
        // A page of nulls may have nothing after its levels.
        let lists = if rest.is_empty() { 0 } else { lists_of_lengths };
        (0..lists).try_for_each(|_| skip_deltas(&mut rest, count.into()))
    }
}

/// Skips a list in `DELTA_BINARY_PACKED`. Returns `None` if it has more than `most` numbers.
fn skip_deltas(rest: &mut &[u8], most: u64) -> Option<()> {
    let [per_block, miniblocks, count, _first] = [(); 4].map(|()| varint::take(rest));
    let per_miniblock = per_block?.checked_div(miniblocks?)?;
    let mut left = count.filter(|&count| count <= most)?.saturating_sub(1);
    while left > 0 {
        let _least = varint::take(rest)?;
        for &width in rest.split_off(..miniblocks? as usize)? {
            let bytes = if left > 0 { per_miniblock.checked_mul(width.into())? / 8 } else { 0 };
            // Some writers do not fill the last miniblock up.
            *rest = rest.get(bytes as usize..).unwrap_or_default();
            left = left.saturating_sub(per_miniblock);
        }
    }
    Some(())
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        match self.pages.get_next_page()? {
            Some(page) if self.check(&page).is_none() => {
                Err(ParquetError::General("a page claims too many values".into()))
            }
            page => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

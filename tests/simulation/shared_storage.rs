//! An object store in memory, as one node reaches it.

use std::io;
use std::sync::Arc;

use minke::runtime::threads::block_on;
use minke::storage::disk::append::Appendable;
use minke::storage::disk::{Disk, LogFile, ReadAt, RootSettings, SimulatedDisk, Upload};

use crate::link::Route;
use crate::{process, trace};

#[derive(Clone)]
pub struct SharedStorage {
    pub node: &'static str,
    pub objects: SimulatedDisk,
    pub route: Route,
}

impl SharedStorage {
    pub fn call<T: Send + 'static>(
        &self,
        verb: &'static str,
        name: &str,
        request: impl FnOnce(&SimulatedDisk, &str) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (node, objects, name) = (self.node, self.objects.clone(), name.to_owned());
        let request = move || {
            let answer = request(&objects, &name);
            let failure = answer.as_ref().err().map(io::Error::kind);
            trace::note(format_args!("{node} {verb} {name} {failure:?}"), &[]);
            answer
        };
        match process::can_block() {
            true => block_on(self.route.call(request)),
            false if self.route.is_sound() => request(),
            false => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

impl Disk for SharedStorage {
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        trace::note(format_args!("{} sends {name}", self.node), &bytes);
        self.call("creates", name, |objects, name| objects.create(name, bytes))
    }

    fn upload(&self, name: &str) -> io::Result<Box<dyn Upload>> {
        Ok(Box::new(Object {
            storage: self.clone(),
            name: name.into(),
            size: 0,
            parts: Vec::new(),
        }))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn ReadAt>> {
        let size = self.call("opens", name, |objects, name| Ok(objects.open(name)?.size()))?;
        self.open_sized(name, size)
    }

    fn open_sized(&self, name: &str, size: u64) -> io::Result<Arc<dyn ReadAt>> {
        Ok(Arc::new(Object { storage: self.clone(), name: name.into(), size, parts: Vec::new() }))
    }

    fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        self.call("gets", name, |objects, name| objects.get(name))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.call("lists", folder, |objects, folder| objects.list(folder))
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.call("deletes", name, |objects, name| objects.delete(name))
    }

    /// As with S3, it is one request.
    fn delete_all(&self, names: &[String]) -> io::Result<()> {
        let names = names.to_vec();
        self.call("deletes", &names.join(" "), move |objects, _| objects.delete_all(&names))
    }

    fn open_log(&self, _: &str) -> io::Result<Box<dyn LogFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn appendable(&self) -> Option<Arc<dyn Appendable>> {
        self.objects.appendable().map(|_| Arc::new(self.clone()) as _)
    }

    fn describe(&self, name: &str) -> String {
        format!("storage/{name}")
    }

    fn settings(&self) -> &'static RootSettings {
        &RootSettings::SHARED
    }
}

/// An object that is being read or uploaded.
struct Object {
    storage: SharedStorage,
    name: String,
    size: u64,
    parts: Vec<u8>,
}

impl Upload for Object {
    fn write(&mut self, part: Vec<u8>) -> io::Result<()> {
        self.parts.extend(part);
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.storage.create(&self.name, std::mem::take(&mut self.parts))
    }
}

impl ReadAt for Object {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut bytes = vec![0; buffer.len()];
        let bytes = self.storage.call("reads", &self.name, move |objects, name| {
            objects.open(name)?.read_at(&mut bytes, offset).map(|()| bytes)
        })?;
        buffer.copy_from_slice(&bytes);
        Ok(())
    }

    /// There is no local cache of files, which would hide a file that was deleted too soon.
    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }
}

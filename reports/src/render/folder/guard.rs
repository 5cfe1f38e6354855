//! Checks, before a run and without changing anything, that its outputs can be written and replace no user's file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use servesim_sim::files::{self, Identity};
use servesim_sim::{Error, Result};

use super::kind::{FileKind, ReportKind};
use super::previous;

/// Everything that a command will write.
#[derive(Default)]
pub struct Destinations {
    /// The real path of the report's folder.
    folder: Option<PathBuf>,
    outputs: Vec<Output>,
    /// The files of an earlier report that will move to previous/.
    moved: Vec<PathBuf>,
}

struct Output {
    path: PathBuf,
    /// The only kind of file that it may replace. None allows any but an input.
    replaces: Option<FileKind>,
    is_stream: bool,
    /// A report's folders are made if they are missing.
    in_report: bool,
}

impl Destinations {
    pub fn report(mut self, folder: &Path, report: ReportKind) -> Result<Self> {
        let (real, names) = (files::real_path(folder)?, report.names());
        files::check_writable(folder)?;
        // The system finds nothing at `new/../old` until `new` is made.
        let found = if folder.exists() { folder } else { &real };
        // A sweep sets its own earlier results aside too, while it runs the new cells.
        let displaced = previous::displaced(found, if report == ReportKind::Sweep { &[] } else { &names });
        let own = names.iter().map(|name| (name, found.join(name)));
        for (name, path) in own.chain(displaced.iter().map(|name| (name, previous::place_of(found, name)))) {
            let replaces = Some(FileKind::of_report_file(name));
            self.outputs.push(Output { path, replaces, is_stream: false, in_report: true });
        }
        self.moved.extend(displaced.iter().map(|name| found.join(name)));
        self.folder = Some(real);
        Ok(self)
    }

    /// A file that replaces whatever is there except an input, as `--force` asks.
    pub fn file(self, path: &Path) -> Self {
        self.with(path, None)
    }

    /// A file that replaces only one of its own kind.
    pub fn file_of(self, kind: FileKind, path: &Path) -> Self {
        self.with(path, Some(kind))
    }

    fn with(mut self, path: &Path, replaces: Option<FileKind>) -> Self {
        let is_stream = files::is_stream(path);
        self.outputs.push(Output { path: path.to_owned(), replaces, is_stream, in_report: false });
        self
    }

    pub fn check(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        self.check_inputs(inputs)?;
        let mut taken = HashSet::new();
        for output in self.outputs.iter().filter(|output| !output.is_stream) {
            let (path, real) = (&output.path, files::real_path(&output.path)?);
            if self.makes(&real) && !real.exists() || !taken.insert(real.clone()) {
                let error = Error::new("another output has the same path").file(path);
                return Err(error.remedy("give each output a name of its own"));
            }
            self.check_writable(output, &real)?;
            output.replaces.iter().try_for_each(|kind| kind.check_own(if path.exists() { path } else { &real }))?;
        }
        Ok(())
    }

    /// Checks only that no input is replaced.
    pub fn check_inputs(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        // A terminal may well be both read and written.
        let identity = |path: &Path| Identity::of(path).filter(|_| path.is_file());
        let found = |path: &Path| identity(path).or_else(|| identity(&files::real_path(path).ok()?));
        let written = self.outputs.iter().map(|output| (&output.path, output.in_report));
        let touched = written.chain(self.moved.iter().map(|path| (path, true)));
        let touched: HashMap<_, _> = touched.filter_map(|output| Some((found(output.0)?, output))).collect();
        for input in inputs {
            let input = input.as_ref();
            match identity(input).and_then(|input| touched.get(&input)) {
                Some((_, true)) => {
                    let error = Error::new("the report would replace this input").file(input);
                    return Err(error.remedy("choose another --out, or rename the input"));
                }
                Some((path, false)) => {
                    let error = Error::new(format!("writing here would replace an input, {}", input.display()));
                    return Err(error.file(path).remedy("choose another name"));
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Whether `real` is the report's folder or one of its parents, which the command creates.
    fn makes(&self, real: &Path) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.starts_with(real))
    }

    fn check_writable(&self, output: &Output, real: &Path) -> Result<()> {
        let refuse = |problem, remedy| Err(Error::io("write", &output.path, problem).remedy(remedy));
        let folder = real.parent().unwrap_or(real);
        if real.is_dir() || output.path.to_string_lossy().ends_with(std::path::is_separator) {
            return refuse("it names a folder", "name a file");
        }
        let is_made = self.makes(folder) || (output.in_report && !output.path.is_symlink());
        if !is_made && !folder.exists() {
            return refuse("its folder does not exist", "make the folder first");
        }
        files::check_writable(folder).map_err(|error| error.file(&output.path))
    }
}

"""Fetches Java programs from Maven Central."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path


def elements(**values: object) -> str:
    return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())


def hadoop_site(settings: Mapping[str, object]) -> str:
    """Settings in the XML that Hadoop and HBase read."""
    properties = (elements(property=elements(name=k, value=v)) for k, v in settings.items())
    return elements(configuration="\n".join(properties))


def fetch_jars(home: Path, artifacts: Sequence[str], unwanted: Sequence[str] = ()) -> Path:
    """Gives a directory of these jars and of all that they need, but for `unwanted` patterns."""
    jars = home / f"jars-{hashlib.sha256(str(artifacts).encode()).hexdigest()[:8]}"
    if jars.exists():
        return jars
    if not shutil.which("mvn"):
        sys.exit("mvn is missing: install Maven and Java 17")
    print(f"Fetching {artifacts[0]} into {home}", file=sys.stderr)
    home.mkdir(parents=True, exist_ok=True)
    dependencies = "".join(
        elements(dependency=elements(groupId=group, artifactId=name, version=version))
        for group, name, version in (artifact.split(":") for artifact in artifacts)
    )
    project = elements(modelVersion="4.0.0", groupId="minke", artifactId=home.name, version=1)
    (home / "pom.xml").write_text(elements(project=project + elements(dependencies=dependencies)))
    # Renamed once whole, so that an interrupted run leaves nothing that the next would trust.
    partial = home / "jars.partial"
    shutil.rmtree(partial, ignore_errors=True)
    copy = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
    options = [f"-Dmaven.repo.local={home / 'repository'}", f"-DoutputDirectory={partial}"]
    options += ["-DincludeScope=runtime", "-Dhadoop.profile=3.0"]
    subprocess.run(["mvn", "-B", "-q", copy, *options], cwd=home, stdout=sys.stderr, check=True)
    for pattern in unwanted:
        for jar in partial.glob(pattern):
            jar.unlink()
    return partial.rename(jars)

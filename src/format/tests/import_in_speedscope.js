// Imports a file with speedscope's own code, and prints each profile's name, total and frames as JSON.
// The package ships only its browser bundle, so the bundle is cut where the page's code begins: right after the
// importer module is loaded.
const fs = require("fs");
const path = require("path");

const release = path.join(path.dirname(require.resolve("speedscope/package.json")), "dist", "release");
const bundle = fs.readdirSync(release).find((name) => /^speedscope-.*\.js$/.test(name));
const source = fs.readFileSync(path.join(release, bundle), "utf8");
const exported = /([\w$]+),\{importFromFileSystemDirectoryEntry:/.exec(source)[1];
const load = new RegExp(`var [\\w$]+=Promise\\.resolve\\(\\)\\.then\\(\\(\\)=>(\\([\\w$]+\\(\\),${exported.replace("$", "\\$")}\\))\\)`);
const loading = load.exec(source);

// Stands in for every browser object that the code before the cut touches.
const anything = new Proxy(function () {}, {
  get: (_, key) => (key === Symbol.toPrimitive ? () => "" : anything),
  apply: () => anything,
  construct: () => anything,
});
const browser = ["window", "self", "document", "navigator", "localStorage", "matchMedia", "console"];
const code = `${source.slice(0, loading.index).replace("(()=>{", "")};return ${loading[1]}`;
const importer = new Function(...browser, code)(...browser.map(() => anything));

const file = process.argv[1];
importer.importProfileGroupFromText(path.basename(file), fs.readFileSync(file, "utf8")).then((group) => {
  const describe = (profile) => {
    const frames = {};
    profile.forEachFrame((frame) => (frames[frame.name] = frame.getTotalWeight()));
    return { name: profile.getName(), total: profile.formatValue(profile.getTotalWeight()), frames };
  };
  console.log(JSON.stringify(group.profiles.map(describe)));
});

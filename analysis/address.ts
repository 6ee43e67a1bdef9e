// Parses the address of a remote model: a URL, or any spelling of a Hugging Face repository.
import { TensorspanError } from "tensorspan";

const DEFAULT_HUB = "https://huggingface.co";
const HUB_ALIAS = /^(https?:\/\/)?(www\.)?(hf|huggingface)\.co(?=\/)/i;
/** `owner/repo`, optionally with a kind, a revision after `@`, and a quantization after `:`. */
const REPOSITORY = String.raw`(?:(datasets|spaces)/)?(\w[\w.-]*/\w[\w.-]*)(?:@((?:refs/[\w-]+/)?[\w.%-]+))?(?::([\w.-]+))?`;
const REPOSITORY_ID = new RegExp(`^${REPOSITORY}/?$`);
/** A revision such as `refs/pr/1` has slashes, which a link may or may not encode. */
const HUB_PATH = new RegExp(`^/${REPOSITORY}(?:/(tree|blob|resolve)/((?:refs/[\\w-]+/)?[^/]+)(?:/(.*))?)?/?$`);

/** A file or a directory in one revision of a repository. */
export interface HubLink {
  /** `owner/repo`. */
  repository: string;
  /** The decoded path, which is empty for the root directory. */
  path: string;
  isFile: boolean;
  quantization: string | undefined;
  /** The URL of the repository's web page. */
  pageUrl: string;
  /** The URL that lists the revision's files. */
  listingUrl: string;
  /** The URL to which an encoded path is appended to download that file. */
  filePrefix: string;
}

export function decodePath(path: string): string {
  try {
    return decodeURIComponent(path);
  } catch {
    return path;
  }
}

/** Whether `parseAddress` accepts the form of `address`. */
export const isRemoteAddress = (address: string): boolean =>
  REPOSITORY_ID.test(address) || HUB_ALIAS.test(address) || /^https?:\/\//i.test(address);

function parseHubPath(hub: string, pathname: string): HubLink | undefined {
  const [, kind, repository, shortRevision, quantization, linkKind = "tree", linkRevision, encodedPath = ""] =
    HUB_PATH.exec(pathname) ?? [];
  if (!repository) return undefined;
  const revision = encodeURIComponent(decodePath(linkRevision ?? shortRevision ?? "main"));
  const pageUrl = `${hub}/${kind ? `${kind}/` : ""}${repository}`;
  return {
    repository,
    pageUrl,
    path: decodePath(encodedPath),
    isFile: linkKind !== "tree",
    quantization,
    listingUrl: `${hub}/api/${kind ?? "models"}/${repository}/revision/${revision}`,
    filePrefix: `${pageUrl}/resolve/${revision}/`,
  };
}

/** `hubAddress` is the base URL of Hugging Face or of a mirror, to which links to Hugging Face are redirected. */
export function parseAddress(
  address: string,
  hubAddress = DEFAULT_HUB,
): { url: URL; isOnHub: boolean; link?: HubLink } {
  if (!/^https?:\/\//i.test(hubAddress) || !URL.canParse(hubAddress)) {
    throw new TensorspanError("InvalidArgument", `the address of the hub must be an http(s) URL, got "${hubAddress}"`);
  }
  const { origin, pathname } = new URL(hubAddress);
  const hub = origin + pathname.replace(/\/+$/, "");
  const aliasedAddress = address.replace(HUB_ALIAS, () => hub);
  const absoluteAddress = REPOSITORY_ID.test(aliasedAddress) ? `${hub}/${address}` : aliasedAddress;
  if (!isRemoteAddress(absoluteAddress) || !URL.canParse(absoluteAddress)) {
    const message = `"${address}" is neither an http(s) URL nor a Hugging Face owner/repo`;
    throw new TensorspanError("InvalidArgument", message);
  }
  const url = new URL(absoluteAddress);
  const location = url.origin + url.pathname;
  const isOnHub = location.startsWith(`${hub}/`);
  return { url, isOnHub, link: isOnHub ? parseHubPath(hub, location.slice(hub.length)) : undefined };
}

const EXTENSIONS = {
  image: /\.(png|jpe?g|gif|webp|bmp|tga|hdr|psd|p[bgpn]m|avif|heic|tiff?)$/i,
  audio: /\.(wav|mp3|flac|ogg|oga|opus|m4a|aac|aiff?)$/i,
  video: /\.(mp4|m4v|mov|webm|mkv|avi)$/i,
};

/** Returns the kind of media that the extension of `name` suggests, or `undefined` if it suggests none. */
export const guessMediaKind = (name: string) =>
  (["image", "audio", "video"] as const).find((kind) => EXTENSIONS[kind].test(name));

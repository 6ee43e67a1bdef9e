/** The build replaces the import of a .wgsl file with its text. */
declare module "*.wgsl" {
  const code: string;
  export default code;
}

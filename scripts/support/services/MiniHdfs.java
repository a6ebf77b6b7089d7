import java.io.File;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** One name node and two data nodes, in the working directory. The argument is the port. */
public class MiniHdfs {
    public static void main(String[] arguments) throws Exception {
        File data = new File("data").getAbsoluteFile();
        MiniDFSCluster cluster =
                new MiniDFSCluster.Builder(new HdfsConfiguration(), data)
                        .nameNodePort(Integer.parseInt(arguments[0]))
                        .numDataNodes(2)
                        .format(!data.exists())
                        .build();
        cluster.getFileSystem().setPermission(new Path("/"), new FsPermission("777"));
        System.out.println("HDFS is ready");
        Thread.currentThread().join();
    }
}
